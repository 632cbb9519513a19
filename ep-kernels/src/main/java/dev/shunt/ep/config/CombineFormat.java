package dev.shunt.ep.config;

/** How a rank's partial sum of a token travels in combine. One that stays on its rank is rounded the same way. */
public enum CombineFormat {
    /** The type of the tokens. */
    PLAIN,

    /** E4M3, with an FP32 scale for each 128 elements. */
    FP8,

    /** E2M1, with an E4M3 scale for each 16 elements and an FP32 factor for the row. */
    NVFP4
}
