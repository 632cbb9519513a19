// libibverbs in terms of integers, for Ibverbs.java. JavaCPP cannot parse verbs.h, whose data path is inline functions.
// A call that fails returns -errno. Choices are made in Java.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <string.h>

namespace shunt {

using Word = long long;

template <typename T>
T* as(Word handle) {
    return reinterpret_cast<T*>(handle);
}

inline Word handleOr(const void* made) {
    return made != nullptr ? reinterpret_cast<Word>(made) : -(errno != 0 ? errno : EIO);
}

inline const char* errorText(int error) {
    return strerror(error);
}

inline const char* statusText(int status) {
    return ibv_wc_status_str(static_cast<ibv_wc_status>(status));
}

// The list is null, not empty, on a machine with no RDMA.
inline Word openDevice(int index) {
    int count = 0;
    ibv_device** devices = ibv_get_device_list(&count);
    if (devices == nullptr) return -ENODEV;
    const Word context = index < count ? handleOr(ibv_open_device(devices[index])) : -ENODEV;
    ibv_free_device_list(devices);
    return context;
}

inline void closeDevice(Word context) {
    ibv_close_device(as<ibv_context>(context));
}

inline const char* deviceName(Word context) {
    return ibv_get_device_name(as<ibv_context>(context)->device);
}

inline int portCount(Word context) {
    ibv_device_attr device;
    return ibv_query_device(as<ibv_context>(context), &device) == 0 ? device.phys_port_cnt : 0;
}

// Fills: active, Ethernet, LID, MTU, largest message, size of the GID table, needs a GRH, width, speed.
inline int queryPort(Word context, int port, Word* facts) {
    ibv_port_attr found = {};
    if (const int error = ibv_query_port(as<ibv_context>(context), port, &found)) return -error;
    const Word values[] = {found.state == IBV_PORT_ACTIVE,
                           found.link_layer == IBV_LINK_LAYER_ETHERNET,
                           found.lid,
                           found.active_mtu,
                           found.max_msg_sz,
                           found.gid_tbl_len,
                           (found.flags & IBV_QPF_GRH_REQUIRED) != 0,
                           found.active_width,
                           found.active_speed};
    memcpy(facts, values, sizeof values);
    return 0;
}

// Returns 1 for RoCE v2, and 0 for other types.
inline int queryGid(Word context, int port, int index, signed char* gid) {
    ibv_gid_entry entry;
    if (const int error = ibv_query_gid_ex(as<ibv_context>(context), port, index, &entry, 0)) return -error;
    memcpy(gid, entry.gid.raw, sizeof entry.gid.raw);
    return entry.gid_type == IBV_GID_TYPE_ROCE_V2;
}

inline Word createDomain(Word context) {
    return handleOr(ibv_alloc_pd(as<ibv_context>(context)));
}

inline void destroyDomain(Word domain) {
    ibv_dealloc_pd(as<ibv_pd>(domain));
}

inline Word createCompletionQueue(Word context, int entries) {
    return handleOr(ibv_create_cq(as<ibv_context>(context), entries, nullptr, nullptr, 0));
}

inline void destroyCompletionQueue(Word queue) {
    ibv_destroy_cq(as<ibv_cq>(queue));
}

// `dmaBuffer` is a descriptor, or -1. A card that has no relaxed ordering ignores the wish for it.
inline Word registerMemory(Word domain, Word address, Word bytes, int dmaBuffer, bool relaxed) {
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | (relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0);
    return handleOr(dmaBuffer >= 0 ? ibv_reg_dmabuf_mr(as<ibv_pd>(domain), 0, bytes, address, dmaBuffer, access)
                                   : ibv_reg_mr(as<ibv_pd>(domain), as<void>(address), bytes, access));
}

inline void deregisterMemory(Word memory) {
    ibv_dereg_mr(as<ibv_mr>(memory));
}

inline int localKey(Word memory) {
    return as<ibv_mr>(memory)->lkey;
}

inline int remoteKey(Word memory) {
    return as<ibv_mr>(memory)->rkey;
}

inline Word createQueuePair(Word domain, Word completions, int depth, Word id) {
    ibv_qp_init_attr wanted = {};
    wanted.qp_context = as<void>(id);
    wanted.send_cq = wanted.recv_cq = as<ibv_cq>(completions);
    wanted.qp_type = IBV_QPT_RC;

    wanted.cap.max_send_wr = depth;
    wanted.cap.max_recv_wr = wanted.cap.max_send_sge = wanted.cap.max_recv_sge = 1;
    wanted.cap.max_inline_data = sizeof(Word);
    return handleOr(ibv_create_qp(as<ibv_pd>(domain), &wanted));
}

inline void destroyQueuePair(Word pair) {
    ibv_destroy_qp(as<ibv_qp>(pair));
}

inline int queuePairNumber(Word pair) {
    return as<ibv_qp>(pair)->qp_num;
}

// The fields of a path, in the order of FabricPath.java. With a GID index of -1 the peer is addressed by its LID alone.
enum PathField { kPort, kMtu, kGidIndex, kPeerLid, kTrafficClass, kServiceLevel, kPartition, kTimeout, kRetries };

// Takes a new pair to where it can send.
inline int connectQueuePair(Word pair, const int* path, int peerNumber, const signed char* peerGid) {
    ibv_qp* qp = as<ibv_qp>(pair);
    ibv_qp_attr a = {};
    a.qp_state = IBV_QPS_INIT;
    a.port_num = path[kPort];
    a.pkey_index = path[kPartition];
    a.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    if (const int error = ibv_modify_qp(qp, &a, mask)) return -error;

    a.qp_state = IBV_QPS_RTR;
    a.path_mtu = static_cast<ibv_mtu>(path[kMtu]);
    a.dest_qp_num = peerNumber;
    a.max_dest_rd_atomic = 1;
    a.min_rnr_timer = 12;
    a.ah_attr.port_num = path[kPort];
    a.ah_attr.dlid = path[kPeerLid];
    a.ah_attr.sl = path[kServiceLevel];
    if (path[kGidIndex] >= 0) {
        a.ah_attr.is_global = 1;
        a.ah_attr.grh.traffic_class = path[kTrafficClass];
        a.ah_attr.grh.sgid_index = path[kGidIndex];
        a.ah_attr.grh.hop_limit = 255;
        memcpy(a.ah_attr.grh.dgid.raw, peerGid, sizeof a.ah_attr.grh.dgid.raw);
    }
    mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
           IBV_QP_MIN_RNR_TIMER;
    if (const int error = ibv_modify_qp(qp, &a, mask)) return -error;

    a.qp_state = IBV_QPS_RTS;
    a.timeout = path[kTimeout];
    a.retry_cnt = path[kRetries];
    a.rnr_retry = 7;
    a.max_rd_atomic = 1;
    mask =
        IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
    return -ibv_modify_qp(qp, &a, mask);
}

// What the card has for a connected pair.
inline int queryPath(Word pair, int* path) {
    ibv_qp_attr a = {};
    ibv_qp_init_attr unused;
    const int mask = IBV_QP_PORT | IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT;
    if (const int error = ibv_query_qp(as<ibv_qp>(pair), &a, mask, &unused)) return -error;
    path[kPort] = a.port_num;
    path[kMtu] = a.path_mtu;
    path[kGidIndex] = a.ah_attr.is_global ? a.ah_attr.grh.sgid_index : -1;
    path[kPeerLid] = a.ah_attr.dlid;
    path[kTrafficClass] = a.ah_attr.grh.traffic_class;
    path[kServiceLevel] = a.ah_attr.sl;
    path[kPartition] = a.pkey_index;
    path[kTimeout] = a.timeout;
    path[kRetries] = a.retry_cnt;
    return 0;
}

// Posts one list: a write, unless `bytes` is 0, and then a word, unless `signal` is 0. Only the last asks for a
// completion, which has `id`. If the other fails it has one too, with the complement.
inline int post(Word pair, Word id, Word source, int bytes, int sourceKey, Word target, int targetKey, Word signal,
                int signalKey, Word value) {
    ibv_sge sources[] = {{uint64_t(source), uint32_t(bytes), uint32_t(sourceKey)},
                         {reinterpret_cast<uint64_t>(&value), sizeof value, 0}};
    ibv_send_wr list[2] = {};
    for (int i = 0; i < 2; ++i) {
        list[i].wr_id = ~id;
        list[i].sg_list = &sources[i];
        list[i].num_sge = 1;
        list[i].opcode = IBV_WR_RDMA_WRITE;
        list[i].wr.rdma.remote_addr = i == 0 ? target : signal;
        list[i].wr.rdma.rkey = i == 0 ? targetKey : signalKey;
    }
    list[0].next = signal != 0 ? &list[1] : nullptr;
    list[1].send_flags = IBV_SEND_INLINE;
    ibv_send_wr& last = list[signal != 0];
    last.wr_id = id;
    last.send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* refused;
    return -ibv_post_send(as<ibv_qp>(pair), &list[bytes == 0], &refused);
}

// After this, nextEvent does not block.
inline int watchEvents(Word context) {
    const int events = as<ibv_context>(context)->async_fd;
    return fcntl(events, F_SETFL, fcntl(events, F_GETFL) | O_NONBLOCK) < 0 ? -errno : 0;
}

// Takes an asynchronous event, and returns its type in the low byte; above that, the id of any pair that it has broken.
inline Word nextEvent(Word context) {
    ibv_async_event event;
    if (ibv_get_async_event(as<ibv_context>(context), &event) != 0) return -EAGAIN;
    const ibv_event_type type = event.event_type;
    const bool ofPair = type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR;
    const Word id = ofPair ? reinterpret_cast<Word>(event.element.qp->qp_context) : 0;
    ibv_ack_async_event(&event);
    return id << 8 | type;
}

inline const char* eventText(int type) {
    return ibv_event_type_str(static_cast<ibv_event_type>(type));
}

// Stores the id and status of up to 32 completions at `results`, and returns how many.
inline int poll(Word completions, Word results) {
    ibv_wc done[32];
    const int count = ibv_poll_cq(as<ibv_cq>(completions), 32, done);
    for (int i = 0; i < count; ++i) {
        as<Word>(results)[2 * i] = done[i].wr_id;
        as<Word>(results)[2 * i + 1] = done[i].status;
    }
    return count < 0 ? -EIO : count;
}

static_assert(IBV_EVENT_CQ_ERR == 0 && IBV_EVENT_QP_FATAL == 1 && IBV_EVENT_QP_REQ_ERR == 2 &&
                  IBV_EVENT_QP_ACCESS_ERR == 3 && IBV_EVENT_DEVICE_FATAL == 8 && IBV_EVENT_PORT_ERR == 10,
              "see AsyncEvent.java");

} // namespace shunt
