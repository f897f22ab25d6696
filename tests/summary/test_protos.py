import io
from pathlib import Path

import rlkit
from rlkit.summary import protos


def test_tensorboard_compat_proto_and_record_writer_still_write_an_event():
    value = protos.Summary.Value(tag="a", histo=protos.HistogramProto(num=2), tensor={"dtype": protos.DT_STRING})
    event = protos.Event(step=3, summary=protos.Summary(value=[value]))
    file = io.BytesIO()
    protos.RecordWriter(file).write(event.SerializeToString())
    # A record is 12 bytes of length and checksum, the data, and 4 bytes of checksum.
    assert protos.Event.FromString(file.getvalue()[12:-4]) == event
    assert protos.SessionLog(status=protos.SessionLog.START).status


def test_no_other_module_imports_tensorboard_compat():
    sources = Path(rlkit.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "tensorboard.compat" in path.read_text("utf-8")] == ["protos.py"]
