"""The parts of TensorBoard that event files are written with. No other module imports them.

TensorBoard does not document these modules. Its public writers load TensorFlow, which `Writer` must not do.
"""

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.summary.writer.record_writer import RecordWriter

__all__ = ["DT_STRING", "Event", "HistogramProto", "RecordWriter", "SessionLog", "Summary"]
