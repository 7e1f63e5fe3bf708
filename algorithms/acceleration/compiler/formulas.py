"""The element-wise operations that are fused, by their names and arguments in `torch.ops.aten`.

Each is C++ in the terms of `vectors.h` and `rows.cuh`. An operation that is missing here is left to
torch, which gives the same result, only more slowly.
"""

FILLS = {
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "zero"], "splat(0)"),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], "splat(1)"),
    **dict.fromkeys(["full", "full_like", "new_full"], "{fill_value}"),
    "fill": "{value}",
    "scalar_tensor": "{s}",
}

COPIES = {"clone": "{self}", "_to_copy": "{self}", "copy": "{src}"}

ARITHMETIC = {
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "div": "{self} / {other}",
    "neg": "-{self}",
    "reciprocal": "1 / {self}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "lerp": "{self} + {weight} * ({end} - {self})",
    "sign": "truth({self} > 0) - truth({self} < 0)",
    "sgn": "truth({self} > 0) - truth({self} < 0)",
    "rsqrt": "1 / sqrt({self})",
    **{
        name: f"{name}({{self}})"
        for name in (
            "abs",
            "sqrt",
            "exp",
            "expm1",
            "log",
            "log1p",
            "erf",
            "tanh",
            "sigmoid",
            "mish",
        )
    },
    "minimum": "minimum({self}, {other})",
    "maximum": "maximum({self}, {other})",
    "clamp": "minimum(maximum({self}, {min}), {max})",
    "clamp_min": "maximum({self}, {min})",
    "where": "{condition} != 0 ? {self} : {other}",
    "masked_fill": "{mask} != 0 ? {value} : {self}",
    "relu": "at_least({self}, splat(0))",
    "threshold_backward": "{self} <= {threshold} ? splat(0) : {grad_output}",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "elu": "{scale} * ({self} > 0 ? {self} : {alpha} * expm1({self} * {input_scale}))",
    "elu_backward": (
        "{grad_output} * ({self_or_result} > 0 ? {scale} : {input_scale} * ({is_result} != 0"
        " ? {self_or_result} + {alpha} * {scale}"
        " : {alpha} * {scale} * exp({self_or_result} * {input_scale})))"
    ),
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "sigmoid_backward": "{grad_output} * (1 - {output}) * {output}",
    "mish_backward": "{grad_output} * mish_slope({self})",
    "softplus": "{beta} * {self} > {threshold} ? {self} : softplus({beta} * {self}) / {beta}",
    "softplus_backward": (
        "{beta} * {self} > {threshold} ? {grad_output} : {grad_output} * sigmoid({beta} * {self})"
    ),
}

POWERS = {1: "{self}", 2: "square({self})", 0.5: "sqrt({self})"}
"""`pow`, by its exponent."""

PREDICATES = {
    "eq": "truth({self} == {other})",
    "ne": "truth({self} != {other})",
    "lt": "truth({self} < {other})",
    "le": "truth({self} <= {other})",
    "gt": "truth({self} > {other})",
    "ge": "truth({self} >= {other})",
    "isnan": "truth({self} != {self})",
    **dict.fromkeys(["logical_not", "bitwise_not"], "truth({self} == 0)"),
    **dict.fromkeys(["logical_and", "bitwise_and"], "truth({self} != 0) * truth({other} != 0)"),
    **dict.fromkeys(["logical_or", "bitwise_or"], "truth(abs({self}) + abs({other}) != 0)"),
}
"""Only of floats and booleans, since large integers would be rounded."""
