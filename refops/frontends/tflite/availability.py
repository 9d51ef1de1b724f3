"""Which builtins the real runtimes have, and for which types. It says nothing of what refops can compute."""

from refops.frontends.tflite.file import FileOperator, FileTensor

_JUDGED = "INT8 UINT8 INT16 FLOAT32 INT32 INT64".split()  # noqa: SIM905


def _by_builtin(by_types: dict[str, str]) -> dict[str, list[str]]:
    return {kind: types.split() for types, kinds in by_types.items() for kind in kinds.split()}


# LiteRT has every builtin that refops loads. Those not listed take any type, as far as is known.
_LITERT = _by_builtin(
    {
        "FLOAT32": "ATAN2 CEIL COS FLOOR L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION ROUND SIN SQUARE",
        "FLOAT32 INT32": "ADD_N POW SIGN",
        "FLOAT32 INT32 INT64": "CUMSUM ZEROS_LIKE",
        "INT8 FLOAT32": "ELU",
        "INT8 FLOAT32 INT32": "SQUARED_DIFFERENCE",
        "INT8 INT16 FLOAT32": "BATCH_MATMUL EXP LOG RSQRT SQRT",
        "INT8 INT16 FLOAT32 INT32": "ABS FLOOR_DIV",
        "INT8 INT16 FLOAT32 INT32 INT64": "FLOOR_MOD NEG REDUCE_PROD",
        "INT8 UINT8 FLOAT32": "HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX RELU_0_TO_1 RELU_N1_TO_1",
        "INT8 UINT8 FLOAT32 INT32": "ARG_MAX ARG_MIN",
        "INT8 UINT8 FLOAT32 INT32 INT64": "DEPTH_TO_SPACE SCATTER_ND SPACE_TO_DEPTH",
        "INT8 UINT8 INT16": "DEQUANTIZE",
        "INT8 UINT8 INT16 FLOAT32": """
            AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED GELU LEAKY_RELU LOGISTIC MAX_POOL_2D PRELU RELU
            RELU6 RESIZE_BILINEAR SOFTMAX TANH TRANSPOSE_CONV
        """,
        "INT8 UINT8 INT16 FLOAT32 INT32": "DIV QUANTIZE RESIZE_NEAREST_NEIGHBOR UNPACK",
    }
)
_NOT_IN_LITERT_2_3 = ("CEIL", "ELU", "ROUND", "SEGMENT_SUM")  # among its reference kernels

# TFLite Micro has no others.
_MICRO = _by_builtin(
    {
        "FLOAT32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
        "INT8 FLOAT32": """
            ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER GATHER_ND
            HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND
            SPACE_TO_DEPTH SVDF
        """,
        "INT8 FLOAT32 INT32": "DIV",
        "INT8 FLOAT32 INT32 INT64": "EQUAL GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL ZEROS_LIKE",
        "INT8 INT16 FLOAT32": """
            ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED LEAKY_RELU LOGISTIC MAX_POOL_2D
            MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH TRANSPOSE TRANSPOSE_CONV
            UNIDIRECTIONAL_SEQUENCE_LSTM
        """,
        "INT8 INT16 FLOAT32 INT32": """
            ADD CAST DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SLICE SPLIT SPLIT_V SQUARED_DIFFERENCE STRIDED_SLICE SUB
            UNPACK
        """,
        "INT8 INT16 FLOAT32 INT32 INT64": "CONCATENATION GREATER MAXIMUM MINIMUM PACK",
        "INT8 UINT8 INT16": "DEQUANTIZE",
        "INT8 UINT8 INT16 FLOAT32 INT32": "QUANTIZE",
        "INT8 UINT8 INT16 FLOAT32 INT32 INT64": """
            ASSIGN_VARIABLE BROADCAST_ARGS BROADCAST_TO CALL_ONCE EXPAND_DIMS FILL IF LOGICAL_AND LOGICAL_NOT
            LOGICAL_OR READ_VARIABLE REDUCE_ALL RESHAPE REVERSE_V2 SHAPE SQUEEZE VAR_HANDLE WHILE
        """,
    }
)
_MICRO_CASTS_TO = ("INT8", "INT16", "FLOAT32", "INT32", "UINT32", "BOOL")

_WEIGHTED = (
    "BATCH_MATMUL",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "TRANSPOSE_CONV",
    "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
)
# Where the operand whose type counts is not the first.
_DATA_SLOT = {"EMBEDDING_LOOKUP": 1, "SCATTER_ND": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}


def missing_from(operator: FileOperator, tensors: list[FileTensor], *, varies: bool = False) -> dict[str, str]:
    """For each arithmetic whose real runtime cannot run the operator, what that lacks.

    It `varies` if the shape of its output changes while the model runs.
    """
    if operator.custom_name is not None:
        return {}
    kind = operator.kind
    inputs = {slot: tensors[i].type for slot, i in enumerate(operator.inputs) if i >= 0}
    data = inputs.get(_DATA_SLOT.get(kind, 0), "")

    def without_type(table: dict[str, list[str]]) -> str | None:
        return f"{kind} of {data}" if data in _JUDGED and data not in table.get(kind, _JUDGED) else None

    litert, micro = without_type(_LITERT), without_type(_MICRO) if kind in _MICRO else kind
    if kind in _WEIGHTED and data == "FLOAT32" and "INT" in inputs.get(1, ""):
        micro = f"{kind} with {inputs[1]} weights under FLOAT32"
    if varies:
        micro = f"{kind} whose size is computed"
    if kind == "CAST" and operator.outputs and tensors[operator.outputs[0]].type not in _MICRO_CASTS_TO:
        micro = f"CAST to {tensors[operator.outputs[0]].type}"

    lacked = {
        "litert": litert,
        "litert-2.3": kind if kind in _NOT_IN_LITERT_2_3 else litert,
        "xnnpack": litert,
        "tflite-micro": micro,
        "tflite-micro-2026.02": micro,
    }
    return {arithmetic: what for arithmetic, what in lacked.items() if what}
