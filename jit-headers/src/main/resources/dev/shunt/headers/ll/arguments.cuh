// What the low-latency kernels are given. Arguments.java, BufferLayout.java and HandleLayout.java draw the memory.
#pragma once

#include "ep/histogram.cuh"
#include "ep/rank_mask.cuh"
#include "ep/received_topk.cuh"
#include "ep/route.cuh"
#include "ep/row_arguments.cuh"
#include "ep/step.cuh"

namespace shunt::ll {

using namespace ep;

// The most ranks among which rows go direct.
constexpr u32 kMaxDirectRanks = 256;
// The most tokens that dispatch counts at a time.
constexpr u32 kMaxChunkTokens = 1024;

template <typename Base, bool kMasksPeers, bool kMarksRows, bool kEveryRankSends>
struct Shape : Base {
    static constexpr bool kMasks = kMasksPeers;
    static constexpr bool kMarks = kMarksRows;
    static constexpr bool kAllSend = kEveryRankSends;
    static constexpr bool kReplicated = false;
    static constexpr bool kMayPrefetch = false;
    // Whether each warp sums stretches of tokens by itself. Compression, and top-k above 32, need more threads.
    static constexpr bool kSumsByWarps = !Base::kCompresses && Base::kTopK <= kWarpSize;

    // With less, fewer loads are kept in flight. Before sm_90 the same code takes about eight more registers.
    static constexpr bool kHasRoom = __CUDA_ARCH__ >= 900;

    static constexpr bool kDiscardsPartials = Base::kCanDiscard && !kMasks;
};

// A dispatch that chooses among replicas. It is a kernel of its own, so that the usual one pays nothing for that.
template <typename Base>
struct Replicated : Base {
    static constexpr bool kReplicated = true;
};

// How a rank makes one call. It tells its peers in its header, so ranks need not agree. The host half is Mode.java.
struct Mode {
    enum : u32 {
        // How its rows travel. With none of these they are pushed into staging, and a signal follows.
        kPulled = 1,   // from its send buffer
        kZeroCopy = 2, // peers read its input
        kMarked = 4,   // they announce themselves
        kDirect = 8,   // into the output of each peer that offers one

        kOffersOutput = 16,
        kWantsMarked = 32, // the partial sums of its tokens are to announce themselves
        kDeliversOwn = 64, // its own rows go straight to its output; otherwise they travel as a peer's would
        kWorkspace = 128,
    };

    u32 bits;

    SHUNT_INLINE bool has(u32 any) const { return bits & any; }
};

// A window with two halves, each with a part for every rank that writes it.
struct LaneBuffer {
    u8* own;
    u8* const* ofRank;
    u32 partBytes;
};

// Two for each internode peer: one to receive in and one to send from. They swap roles in every operation, since the
// peer begins the next only when all that was sent from there has reached it.
struct NetworkBuffers {
    u8* base;
    u64 halfBytes;
    u64 bufferBytes;
    u64 rowsOffset;
    u32 region;
    u32 swaps; // 0 over a two-sided network, whose captured exchanges cannot follow the epoch
};

// A token that reached this rank.
struct alignas(8) Arrival {
    static constexpr u32 kWantsMarked = 64;

    u32 token; // for an internode source, its position among those sent here instead
    u16 source;
    u16 partial; // how many lower ranks the token also visits, and the bit above
};

// One top-k entry of such a token: the received row that it became (or -1), and that row's weight in combine.
struct alignas(8) Output {
    int slot;
    float weight;
};

struct alignas(16) Summary {
    // Whether the rank wants marked partial sums is `Mode::kWantsMarked`. These two are about its peers.
    enum : u32 { kAnyMarked = 1 << 8, kAnySignalled = 1 << 9 };

    u32 arrivals; // numbered by source, starting with the rank itself
    u32 ownArrivals;
    u32 batch;
    u32 traits;
    u64 turn; // with a workspace: twice the epoch of the last call, plus one for a dispatch
};

// What a handle keeps from dispatch.
struct Kept {
    Summary* summary;
    u32* routes;
    float* weights;
    int* slots; // where each entry became a row; at an internode rank, the token's position among those sent there
    u8* firsts; // expert-major: the first entry of each one's token with the same id
    Arrival* arrivals;
    Output* outputs;
    u32* sourceCounts;
};

// The ranks that have tokens, if not all do.
struct Senders {
    const u32* ranks;
    const u32* indexOfRank;
    const u32* stagingPartOfRank; // with several nodes: its place among those of its own
};

// Where the weights that are given to combine go: copies of the two tables of `Kept` that hold weights.
struct GivenWeights {
    float* weights;
    Output* outputs;
};

// Fields are in the order of their use, since each 64 bytes of them costs a miss in the constant cache.
struct Arguments {
    CommonArguments common; // its header is the window offset of the tensor that the mode names
    Mode mode;
    u32 batch;
    u32 warpStretches; // in combine: how many stretches of the batch each warp sums; see ll/token_sum.cuh
    u32 mustDeliver;   // in dispatch: whether it has rows, and no staging for them
    TopK topK;         // with null ids when the kept routes are to be used
    Placement placement;
    Buckets buckets; // one for each rank, followed, in the expert-major layout, by one for each of its experts
    u32 rankBuckets;
    u32 sharesCounts; // whether a peer is sent every bucket's count, and not only its own
    u32 maxTokens;
    u32 groups; // of the received tensor: local experts, or senders
    u32 groupRows;
    u32 scanShift;        // the log of the lanes that sum one bucket over the sources
    u32 partialsPerToken; // the most ranks that a token visits
    u32 countsOffset;     // in a part of the routing buffer, after the records
    u32 weighted;         // whether combine multiplies each row by its weight
    LaneBuffer routing;
    LaneBuffer marked;
    u64 stagingPartBytes; // 0 where there is only a send buffer
    u32 unstagedBytes;    // of the start of each row: its payload, where only scales are staged
    Kept kept;
    int* counts; // null if they are not wanted
    ReceivedTopK receivedTopK;
    RowArguments tensors;
    u64 scalesOffer; // the window offset of scales that peers read
    NetworkBuffers network;
    SignalArguments group; // with masking
    RankMask* mask;
    Senders senders;
    GivenWeights given;
};

} // namespace shunt::ll
