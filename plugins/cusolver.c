/* The dense solver's handle, cusolverDnHandle_t. */
#include "plugin.h"

static const cudaretry_status statuses[] = {
    STATUS(0, NONE, CUSOLVER_STATUS_SUCCESS),
    STATUS(1, SUSPECT_MEMORY, CUSOLVER_STATUS_NOT_INITIALIZED),
    STATUS(2, OUT_OF_MEMORY, CUSOLVER_STATUS_ALLOC_FAILED),
    STATUS(3, USAGE, CUSOLVER_STATUS_INVALID_VALUE,
           .advice = "Check the sizes, and the matrix for NaN and infinity. A very large matrix or "
                     "batch can overflow the workspace size."),
    STATUS(4, ENVIRONMENT, CUSOLVER_STATUS_ARCH_MISMATCH,
           .advice = "Use a cuSOLVER release that supports this GPU."),
    STATUS(5, SUSPECT_MEMORY, CUSOLVER_STATUS_MAPPING_ERROR),
    STATUS(6, SUSPECT_MEMORY, CUSOLVER_STATUS_EXECUTION_FAILED,
           .advice = "If memory is not short, check the matrix for NaN and infinity."),
    STATUS(7, SUSPECT_MEMORY, CUSOLVER_STATUS_INTERNAL_ERROR,
           .advice = "A handle takes about 100 MiB outside a framework's cache: make it before the "
                     "GPU fills, or let the framework preallocate less."),
    STATUS(8, USAGE, CUSOLVER_STATUS_MATRIX_TYPE_NOT_SUPPORTED),
    STATUS(9, USAGE, CUSOLVER_STATUS_NOT_SUPPORTED),
    STATUS(10, USAGE, CUSOLVER_STATUS_ZERO_PIVOT),
    STATUS(11, ENVIRONMENT, CUSOLVER_STATUS_INVALID_LICENSE),
    STATUS(12, USAGE, CUSOLVER_STATUS_IRS_PARAMS_NOT_INITIALIZED),
    STATUS(13, USAGE, CUSOLVER_STATUS_IRS_PARAMS_INVALID),
    STATUS(14, USAGE, CUSOLVER_STATUS_IRS_PARAMS_INVALID_PREC),
    STATUS(15, USAGE, CUSOLVER_STATUS_IRS_PARAMS_INVALID_REFINE),
    STATUS(16, USAGE, CUSOLVER_STATUS_IRS_PARAMS_INVALID_MAXITER),
    STATUS(20, SUSPECT_MEMORY, CUSOLVER_STATUS_IRS_INTERNAL_ERROR),
    STATUS(21, USAGE, CUSOLVER_STATUS_IRS_NOT_SUPPORTED),
    STATUS(22, USAGE, CUSOLVER_STATUS_IRS_OUT_OF_RANGE),
    STATUS(23, USAGE, CUSOLVER_STATUS_IRS_NRHS_NOT_SUPPORTED_FOR_REFINE_GMRES),
    STATUS(25, USAGE, CUSOLVER_STATUS_IRS_INFOS_NOT_INITIALIZED),
    STATUS(26, USAGE, CUSOLVER_STATUS_IRS_INFOS_NOT_DESTROYED),
    STATUS(30, USAGE, CUSOLVER_STATUS_IRS_MATRIX_SINGULAR),
    STATUS(31, USAGE, CUSOLVER_STATUS_INVALID_WORKSPACE,
           .advice =
               "Ask the matching _bufferSize function how much workspace these arguments need."),
};

enum {
    DETERMINISTIC_MODE,
    MATH_MODE,
    EMULATION,
    SPECIAL_VALUES,
    MANTISSA_CONTROL,
    MANTISSA_BITS,
    MANTISSA_OFFSET,
    SYMBOL_COUNT
};

static const char *const symbols[SYMBOL_COUNT + 1] = {
    [DETERMINISTIC_MODE] = "?cusolverDnSetDeterministicMode",
    [MATH_MODE] = "?cusolverDnSetMathMode",
    [EMULATION] = "?cusolverDnSetEmulationStrategy",
    [SPECIAL_VALUES] = "?cusolverDnSetEmulationSpecialValuesSupport",
    [MANTISSA_CONTROL] = "?cusolverDnSetFixedPointEmulationMantissaControl",
    [MANTISSA_BITS] = "?cusolverDnSetFixedPointEmulationMaxMantissaBitCount",
    [MANTISSA_OFFSET] = "?cusolverDnSetFixedPointEmulationMantissaBitOffset",
};

/* Unlike cuBLAS's, cuSOLVER's own enumerations start at 1. */
static const mode modes[] = {
    {DETERMINISTIC_MODE, 1}, {MATH_MODE, 1},     {EMULATION, 0},       {SPECIAL_VALUES, 0xFFFF},
    {MANTISSA_CONTROL, 0},   {MANTISSA_BITS, 0}, {MANTISSA_OFFSET, 0},
};

static int reset(cudaretry_slot *slot, const char *parameters) {
    (void)parameters;
    return restore_modes(slot, symbols, modes, COUNT(modes));
}

PLUGIN(cusolver) = {
    .size = sizeof(cudaretry_plugin),
    .name = "cusolver",
    .statuses = statuses,
    .status_count = COUNT(statuses),
    .memory_needed = MIB(256),
    .sonames = NAMES("libcusolver.so.12", "libcusolver.so.11"),
    .symbols = symbols,
    .create_symbol = "cusolverDnCreate",
    .destroy_symbol = "cusolverDnDestroy",
    .bind_stream_symbol = "cusolverDnSetStream",
    .reset = reset,
    .strategy = CUDARETRY_DESTROY_DRAINED, /* cusolverDnDestroy waits for the device */
    .flags = CUDARETRY_FAILURE_LEAKS,
};
