// One rank's part of a plan, as tables in device memory. The host half is ProgramStructs.java.
#pragma once

#include "comm/gin.cuh"
#include "core/block.cuh"
#include "core/residency.cuh"

namespace shunt::reshard {

// A block is several warp groups of this many threads, and a warp group takes a tile of work at a time.
constexpr u32 kWarpGroupThreads = 256;
constexpr u32 kWarpGroups = 4;

SHUNT_INLINE u32 warpGroupIndex() {
    return uniform(threadIdx.x / kWarpGroupThreads);
}

SHUNT_INLINE u32 indexInWarpGroup() {
    return threadIdx.x % kWarpGroupThreads;
}

SHUNT_INLINE void syncWarpGroup() {
    asm volatile("bar.sync %0, %1;" : : "r"(1 + warpGroupIndex()), "n"(kWarpGroupThreads) : "memory");
}

enum Kind : u32 {
    kCopy,
    kCast,     // from FP32
    kMax,      // raises the 32-bit words that it is copied to
    kAmax,     // raises each cell's amax to its greatest magnitude
    kQuantize, // by the cell's amax if it has one, and otherwise as a whole block
    kPlace,    // copies a quantized cell and its scale
    kDequantize,
    kUpdate, // compares elements with their baseline, or stores the changed ones in a target, or both
    kPack,
    kUnpack,
    kChecksum,
};

enum Type : u32 { kBf16, kFp16, kFp32 };

enum Array : u32 { kFrom, kTo, kScales, kAmaxes, kArrays };

struct Axis {
    u64 strides[kArrays]; // in bytes
    u32 extent;
};

// A grid of units: short runs of elements or, from kAmax on, cells, which are rectangles within one block; or, from
// kUpdate on, spans of elements whose changes are tracked.
// An array with no base is on the wire, where a segment's units lie end to end, and then their scales.
struct Move {
    u8* bases[kArrays];
    u64 rowStrides[2]; // in a cell, of kFrom and kTo
    u64 columnStrides[2];
    u8* baseline; // the elements as the last run sent them, end to end
    u8* changed;  // a bit for each element
    u32 kind;
    u32 firstAxis; // the innermost
    u32 axes;
    u32 width; // of an access: bytes for a copy, and otherwise elements
    u32 type;  // that a cast gives, or of a cell's values
    u32 rows;
    u32 columns;
    u32 laneGroup;   // the threads that share a cell
    u32 lanesAcross; // how many of them are side by side in a row; both are powers of two
    u32 scaleBytes;
    u32 scaleCopies; // a word apart: packed scales have one for each row of a tall block
    u32 powerOfTwo;
    u32 elements;
    u32 elementBytes;
    u32 peer;    // that gets the changes
    u32 counter; // of the bytes sent to it, or of a checksum
};

// Some consecutive units of a move. A warp group takes a tile of them at a time.
struct Segment {
    u8* wire;
    u32 move;
    u32 first;
    u32 count;
    u32 tileUnits;
    u32 firstTile; // among those of its step
    u32 records;   // of changes: where the round's records start, from `wire`
    u32 counter;   // of their bytes
};

// A signal's value is | the pair's epoch (32) | how many of its kind this run has had (22) | the plan's tag (10) |.
constexpr u32 kTagBits = 10;

// An internode peer's word may be in the host's memory, where the reads of a whole grid would queue, and hold up other
// traffic too. So one block waits for it, and relays it to the rest.
struct Wait {
    const u64* word;
    u64 relayed;
    u32 peer;
    u32 count;
    u32 isInternode;
};

// A signal, after a put if the peer is internode; or with a count of 0, the end of the pair's epoch.
struct Post {
    u64* word; // null if the peer is internode
    u64 internodeWord;
    u64 putOffset;
    u64 putSource;
    u64 putBytes;
    u32 peer;
    u32 count;
    u32 counter; // of records, whose bytes are put too
};

// Every block waits and moves its tiles, and the last to finish posts. Each list ends where the next step's begins.
struct Step {
    u32 firstWait;
    u32 firstSegment;
    u32 firstPost;
    u32 tiles;
    u32 arrivals;
    u32 tickets; // for tiles
};

struct Arguments {
    WaitGuard guard;
    Gin gin;
    u64* epochs; // by peer: the runs that this rank has had with it
    const Axis* axes;
    const Move* moves;
    const Segment* segments;
    Wait* waits;
    const Post* posts;
    Step* steps;
    Roster* roster;
    u64* counters;    // zero when a run starts
    const u32* whole; // by peer: whether it needs every element, changed or not
    u32 signalRegion;
    u32 bucketRegion;
    u32 tag;
    u32 firstStep;
    u32 endStep;
};

// Adds the place of each of `kCount` units to its offsets in the first `kUsed` arrays.
template <u32 kCount, u32 kUsed>
SHUNT_INLINE void locate(const Arguments& a, const Move& move, u32 (&units)[kCount], u64 (&offsets)[kCount][kUsed]) {
#pragma unroll 1
    for (u32 index = 0; index < move.axes; ++index) {
        const Axis& axis = a.axes[move.firstAxis + index];
        const bool outermost = index + 1 == move.axes;
#pragma unroll
        for (u32 i = 0; i < kCount; ++i) {
            const u32 outer = outermost ? 0 : units[i] / axis.extent;
            const u32 coordinate = units[i] - outer * axis.extent;
#pragma unroll
            for (u32 array = 0; array < kUsed; ++array) offsets[i][array] += coordinate * axis.strides[array];
            units[i] = outer;
        }
    }
}

} // namespace shunt::reshard
