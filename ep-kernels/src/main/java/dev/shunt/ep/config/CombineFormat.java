package dev.shunt.ep.config;

/** What a rank's share of a token is while combine brings it home. A share that stays home is rounded the same way. */
public enum CombineFormat {
    /** The type of the tokens. */
    PLAIN,

    /** E4M3, with an FP32 scale for each 128 elements. */
    FP8,

    /** E2M1, with an E4M3 scale for each 16 elements and an FP32 factor for the row. */
    NVFP4
}
