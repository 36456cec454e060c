"""The MLP's gradients, derived by hand, with a switch for each optimisation of the reverse pass.

A value's adjoint is the loss's derivative with respect to it. With every switch off this is the code that a
naive source-to-source differentiator would emit. No switch changes a bit of the result.

    ("input", 0), "target" = the batch
    ("product", i) = ("input", i) @ ("weight", i)
    ("sum", i) = ("product", i) + ("bias", i)
    ("input", i + 1) = relu(("sum", i))
    "error" = the last "sum" - "target"
    "square" = "error" * "error"
    "loss" = sum("square") / 2 / batch size
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from models.replay import Recording

Name = str | tuple[str, int]
Result = tuple[Tensor, Sequence[Tensor]]  # the loss, and each parameter's gradient
DATA: tuple[Name, ...] = (("input", 0), "target")
_relu_backward = torch.ops.aten.threshold_backward.grad_input


@dataclass(frozen=True)
class Switches:
    skip_data_adjoints: bool = False  # nobody reads the adjoints of the inputs and targets
    in_place: bool = False  # `addmm_` adds a matrix product to an adjoint without a temporary
    reuse_buffers: bool = False  # elementwise steps overwrite an operand that is no longer needed
    drop_unused: bool = False  # no adjoints that are constant, or that `reuse_buffers` leaves unread
    preallocate: bool = False  # every buffer is made once, and the calls on them are recorded and replayed
    release: bool = False  # values and adjoints are freed after their last use, not at the batch's end
    late_adjoints: bool = False  # an adjoint is zero-filled at its first use, not before the reverse pass


class ReversePass:
    def __init__(
        self, parameters: Sequence[Tensor], inputs: Tensor, targets: Tensor, on: Switches, most_rows: int
    ) -> None:
        self.inputs, self.targets, self.on = inputs, targets, on
        self.layers = range(len(parameters) // 2)
        names: list[Name] = [(kind, i) for i in self.layers for kind in ("weight", "bias")]
        self.parameters = dict(zip(names, parameters, strict=True))
        self.values: dict[Name, Tensor] = {}
        self.adjoints: dict[Name, Tensor] = {}
        self.shapes: dict[Name, tuple[int, ...]] = {}
        self._shapes_by_rows: dict[int, dict[Name, tuple[int, ...]]] = {}
        self._storage: dict[tuple[str, Name], Tensor] = {}
        self._recorded: dict[tuple[int, int], tuple[Recording, Tensor, Result]] = {}
        self._filled_early = [name for name in self._shapes_for(0) if self._fills_early(name)]
        self._rows = torch.zeros(most_rows if on.preallocate else 0, dtype=torch.long, device=inputs.device)
        if on.preallocate:  # a rehearsal on the largest batch makes exactly the buffers that are needed
            self._differentiate(self._rows, 1)
        self.preallocated_bytes = sum(buffer.nbytes for buffer in (self._rows, *self._storage.values()))

    def __call__(self, rows: Tensor, batch_size: int) -> Result:
        """What `rows`, out of a batch of `batch_size`, add to the loss and to each gradient."""
        if not self.on.preallocate:
            return self._differentiate(rows, batch_size)
        # In fixed buffers, every batch of one size makes the very same calls.
        key = (rows.shape[0], batch_size)
        if key not in self._recorded:
            fixed_rows = self._rows[: len(rows)].copy_(rows)
            with Recording() as recording:
                self._recorded[key] = recording, fixed_rows, self._differentiate(fixed_rows, batch_size)
        recording, fixed_rows, result = self._recorded[key]
        fixed_rows.copy_(rows)
        recording.replay()
        return result

    def _differentiate(self, rows: Tensor, batch_size: int) -> Result:
        self.shapes = self._shapes_for(rows.shape[0])
        self.values = dict(self.parameters)
        self._forward(rows)
        loss = self._loss(0.5 / batch_size)
        for name in self._filled_early:
            self._adjoint(name)
        self._reverse_loss(0.5 / batch_size)
        for layer in reversed(self.layers):
            self._reverse_layer(layer)
        gradients = [self.adjoints[name] for name in self.parameters]
        self.values, self.adjoints = {}, {}
        return loss, gradients

    # The forward pass

    def _forward(self, rows: Tensor) -> None:
        values = self.values
        for name, source in zip(DATA, (self.inputs, self.targets), strict=True):
            values[name] = torch.index_select(source, 0, rows, out=self._buffer("value", name))
        for i in self.layers:
            x, product, total = ("input", i), ("product", i), ("sum", i)
            if i:
                values[x] = torch.clamp_min(values["sum", i - 1], 0, out=self._over(("sum", i - 1), x))
                self._release(values, ("sum", i - 1))
            values[product] = torch.mm(values[x], values["weight", i], out=self._buffer("value", product))
            values[total] = torch.add(values[product], values["bias", i], out=self._over(product, total))
            self._release(values, product)

    def _loss(self, scale: float) -> Tensor:
        values, output = self.values, ("sum", self.layers[-1])
        error = values["error"] = torch.sub(values[output], values["target"], out=self._over(output, "error"))
        self._release(values, output, "target")
        values["square"] = torch.mul(error, error, out=self._buffer("value", "square"))
        loss = torch.sum(values["square"], (0, 1), out=self._buffer("value", "loss")).mul_(scale)
        self._release(values, "square")
        return loss

    # The reverse pass

    def _reverse_loss(self, scale: float) -> None:
        if self.on.drop_unused:  # the adjoints of "loss" and "square" are constants: fold them in
            self._adjoint("error").add_(self.values["error"], alpha=2 * scale)
        else:
            self._adjoint("square").add_(self._adjoint("loss").add_(1), alpha=scale)
            self._adjoint("error").addcmul_(self.values["error"], self.adjoints["square"], value=2)
            self._release(self.adjoints, "loss", "square")
        self._release(self.values, "error")
        if not self.on.skip_data_adjoints:
            self._adjoint("target").sub_(self.adjoints["error"])
            self._release(self.adjoints, "target")
        self._pass_on("error", ("sum", self.layers[-1]))

    def _reverse_layer(self, i: int) -> None:
        values, adjoints = self.values, self.adjoints
        x, product, total = ("input", i), ("product", i), ("sum", i)
        self._adjoint(("bias", i)).add_(torch.sum(adjoints[total], 0, out=self._buffer("term", ("bias", i))))
        self._pass_on(total, product)
        self._add_product(("weight", i), values[x].t(), adjoints[product])
        if i == 0:
            self._release(values, x)
        if i or not self.on.skip_data_adjoints:
            self._add_product(x, adjoints[product], values["weight", i].t())
        self._release(adjoints, product)
        if i:
            self._reverse_relu(x, ("sum", i - 1))

    def _reverse_relu(self, output: Name, operand: Name) -> None:
        seed = self.adjoints[output]
        term = seed if self.on.reuse_buffers else self._buffer("term", operand)
        term = torch.empty_like(seed) if term is None else term
        _relu_backward(seed, self.values[output], 0, grad_input=term)
        if self.on.reuse_buffers:
            self.adjoints[operand] = term
        else:
            self._adjoint(operand).add_(term)
        self._release(self.values, output)
        self._release(self.adjoints, output)

    def _add_product(self, name: Name, left: Tensor, right: Tensor) -> None:
        if self.on.in_place:
            self._adjoint(name).addmm_(left, right)
        else:
            self._adjoint(name).add_(torch.mm(left, right, out=self._buffer("term", name)))

    def _pass_on(self, result: Name, operand: Name) -> None:
        """Reverse a step whose derivative is 1."""
        if self.on.reuse_buffers:
            self.adjoints[operand] = self.adjoints[result]
        else:
            self._adjoint(operand).add_(self.adjoints[result])
        self._release(self.adjoints, result)

    # Where tensors live

    def _adjoint(self, name: Name) -> Tensor:
        if name not in self.adjoints:
            buffer = self._buffer("adjoint", name)
            self.adjoints[name] = (
                self.inputs.new_zeros(self.shapes[name]) if buffer is None else buffer.zero_()
            )
        return self.adjoints[name]

    def _fills_early(self, name: Name) -> bool:
        if self.on.late_adjoints or (self.on.skip_data_adjoints and name in DATA):
            return False
        taken_over = self.on.reuse_buffers and name[0] in ("product", "sum")
        return not (self.on.drop_unused and (taken_over or name in ("square", "loss")))

    def _over(self, operand: Name, result: Name) -> Tensor | None:
        """Where an elementwise step writes."""
        return self.values[operand] if self.on.reuse_buffers else self._buffer("value", result)

    def _buffer(self, role: str, name: Name) -> Tensor | None:
        """The preallocated place for a result. None, as an `out=`, has torch allocate one."""
        if not self.on.preallocate:
            return None
        shape = torch.Size(self.shapes[name])
        if (role, name) not in self._storage:
            self._storage[role, name] = self.inputs.new_empty(shape.numel())
        return self._storage[role, name][: shape.numel()].view(shape)

    def _release(self, tensors: dict[Name, Tensor], *names: Name) -> None:
        if self.on.release:
            for name in names:
                del tensors[name]

    def _shapes_for(self, rows: int) -> dict[Name, tuple[int, ...]]:
        if rows not in self._shapes_by_rows:
            shapes = {name: tuple(parameter.shape) for name, parameter in self.parameters.items()}
            for i in self.layers:
                inputs, outputs = shapes["weight", i]
                shapes["input", i] = (rows, inputs)
                shapes["product", i] = shapes["sum", i] = (rows, outputs)
            shapes["target"] = shapes["error"] = shapes["square"] = (rows, self.targets.shape[1])
            shapes["loss"] = ()
            self._shapes_by_rows[rows] = shapes
        return self._shapes_by_rows[rows]
