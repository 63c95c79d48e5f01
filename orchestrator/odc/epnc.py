"""A client of the service in epnc.proto."""

import time
from typing import Any

import anyio
import grpc
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from orchestrator.core.errors import OrchError

OK, UNKNOWN_PARTITION, UNKNOWN_NODE = 1, 3, 4
_STATUS_WORDS = {
    0: "no status",
    2: "unknown zone",
    UNKNOWN_PARTITION: "unknown partition",
    UNKNOWN_NODE: "unknown node",
    5: "no nodes available",
    100: "error",
}
_Field = descriptor_pb2.FieldDescriptorProto
_TEXT = {"type": _Field.TYPE_STRING}
_STATUS = {"type": _Field.TYPE_INT32}
_PARTITION = {"type": _Field.TYPE_MESSAGE, "type_name": ".epnc.Partition"}
# Fields in the order of their numbers. Code from protoc would tie us to one range of protobuf's versions.
_MESSAGES: dict[str, dict[str, dict[str, Any]]] = {
    "Partition": {"zone": _TEXT, "id": _TEXT},
    "AllocateRequest": {"partition": _PARTITION, "node_count": {"type": _Field.TYPE_UINT32}},
    "AllocateReply": {"partition": _PARTITION, "nodes": _TEXT | {"label": _Field.LABEL_REPEATED}, "status": _STATUS},
    "ReleaseNodeRequest": {"partition_id": _TEXT, "node": _TEXT, "message": _TEXT},
    "ReleasePartitionRequest": {"partition_id": _TEXT},
    "StatusReply": {"status": _STATUS},
}
_METHODS = {
    "AllocateNodes": ("epnc.AllocateRequest", "epnc.AllocateReply"),
    "ReleaseNode": ("epnc.ReleaseNodeRequest", "epnc.StatusReply"),
    "ReleasePartition": ("epnc.ReleasePartitionRequest", "epnc.StatusReply"),
}


class NoAnswerError(OrchError):
    """What the service did is not known."""


class Controller:
    def __init__(self, address: str) -> None:
        self._address = address
        self._channel = grpc.aio.insecure_channel(address)
        self._classes = _message_classes()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._channel.close(None)

    async def call(self, method: str, deadline: float, **fields: Any) -> Any:
        """The reply, whatever its status. `deadline` is on the monotonic clock."""
        request_class, reply_class = (self._classes[name] for name in _METHODS[method])
        invoke: Any = self._channel.unary_unary(f"/epnc.EPNController/{method}")
        request = request_class(**fields).SerializeToString()
        try:
            return reply_class.FromString(await invoke(request, timeout=max(0.001, deadline - time.monotonic())))
        except grpc.aio.AioRpcError as error:
            late = error.code() is grpc.StatusCode.DEADLINE_EXCEEDED
            cause = "the time ran out" if late else f"{error.code().name}: {error.details()}"
        except DecodeError:
            cause = "its reply is unreadable"
        raise NoAnswerError(f"epnc at {self._address} did not answer {method}: {cause}.")


def status_words(status: int) -> str:
    return f"{_STATUS_WORDS.get(status, 'unheard-of status')} ({status})"


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="epnc.proto", package="epnc", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, traits) in enumerate(fields.items(), 1):
            message.field.add(name=field, number=number, **traits)
    return message_factory.GetMessages([file])
