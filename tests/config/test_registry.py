from pathlib import Path

import pytest

import rlkit
from rlkit.agents import A3C, DDPG, DQN
from rlkit.config import registry


@pytest.fixture
def install(monkeypatch):
    """Installs the metadata of a package that has one entry in `rlkit.agents`."""

    def add(package, entry):
        info = Path(package, f"{package}-1.dist-info")
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[rlkit.agents]\n{entry}\n")
        monkeypatch.syspath_prepend(info.parent.absolute())

    return add


def test_names_work_in_either_case_and_with_either_dash(install):
    install("one", "My-Agent = rlkit.agents:A3C")
    assert {"a3c", "ddpg", "dqn", "my_agent"} <= set(registry.agent_names())
    assert registry.find("DQN") is DQN
    assert registry.find("my-agent") is registry.find("MY_AGENT") is A3C
    with pytest.raises(rlkit.Error, match="Did you mean my_agent"):
        registry.find("myagent")


def test_a_package_cannot_replace_one_of_rlkits_agents(install):
    install("one", "ddpg = rlkit.agents:A3C")
    assert registry.find("ddpg") is DDPG


def test_two_packages_with_one_name_are_both_named(install):
    install("one", "mine = rlkit.agents:A3C")
    install("two", "mine = rlkit.agents:DQN")
    with pytest.raises(rlkit.Error, match=r"rlkit\.agents:A3C, rlkit\.agents:DQN"):
        registry.find("mine")


@pytest.mark.parametrize(
    ("target", "message"),
    [("absent_module:Agent", "absent_module"), ("faulty_module:Agent", "ZeroDivision"), ("json:loads", "is no agent")],
)
def test_a_broken_entry_is_named_and_leaves_the_others_alone(install, cli, target, message):
    install("one", f"broken = {target}")
    Path("one/faulty_module.py").write_text("1 / 0")
    outcome = cli("train", "broken", "CartPole-v1")
    assert outcome.code == 2 and message in outcome.err
    assert "Use a3c or ddpg" in cli("train", "dqn", "Pendulum-v1").err
    listed = cli("list")
    assert listed.code == 0 and "dqn:" in listed.out and message in listed.out + listed.err
