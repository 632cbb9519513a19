// libibverbs in terms of integers, for Ibverbs.java. JavaCPP cannot parse verbs.h, whose data path is inline functions.
// A call that fails returns -errno. Choices are made in Java.
#pragma once

#include <errno.h>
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

// Fills: active, Ethernet, LID, MTU, largest message, size of the GID table.
inline int queryPort(Word context, int port, Word* facts) {
    ibv_port_attr found = {};
    if (const int error = ibv_query_port(as<ibv_context>(context), port, &found)) return -error;
    const Word values[] = {found.state == IBV_PORT_ACTIVE,
                           found.link_layer == IBV_LINK_LAYER_ETHERNET,
                           found.lid,
                           found.active_mtu,
                           found.max_msg_sz,
                           found.gid_tbl_len};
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

// Never with relaxed ordering, which would let a signal overtake its rows. `dmaBuffer` is a descriptor, or -1.
inline Word registerMemory(Word domain, Word address, Word bytes, int dmaBuffer) {
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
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

inline Word createQueuePair(Word domain, Word completions, int depth) {
    ibv_qp_init_attr wanted = {};
    wanted.send_cq = wanted.recv_cq = as<ibv_cq>(completions);
    wanted.qp_type = IBV_QPT_RC;
    wanted.sq_sig_all = 1;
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

// Takes a new pair to where it can send. With a `gidIndex` of -1 the peer is addressed by its LID alone.
inline int connectQueuePair(Word pair, int port, int mtu, int gidIndex, int peerNumber, int peerLid,
                            const signed char* peerGid) {
    ibv_qp* qp = as<ibv_qp>(pair);
    ibv_qp_attr a = {};
    a.qp_state = IBV_QPS_INIT;
    a.port_num = port;
    a.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    if (const int error = ibv_modify_qp(qp, &a, mask)) return -error;

    a.qp_state = IBV_QPS_RTR;
    a.path_mtu = static_cast<ibv_mtu>(mtu);
    a.dest_qp_num = peerNumber;
    a.max_dest_rd_atomic = 1;
    a.min_rnr_timer = 12;
    a.ah_attr.port_num = port;
    a.ah_attr.dlid = peerLid;
    if (gidIndex >= 0) {
        a.ah_attr.is_global = 1;
        a.ah_attr.grh.sgid_index = gidIndex;
        a.ah_attr.grh.hop_limit = 255;
        memcpy(a.ah_attr.grh.dgid.raw, peerGid, sizeof a.ah_attr.grh.dgid.raw);
    }
    mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
           IBV_QP_MIN_RNR_TIMER;
    if (const int error = ibv_modify_qp(qp, &a, mask)) return -error;

    a.qp_state = IBV_QPS_RTS;
    a.timeout = 18;  // 4.096 us * 2^18, about a second, before each of the retries
    a.retry_cnt = 6; // Soft-RoCE takes 7 to mean for ever
    a.rnr_retry = 7;
    a.max_rd_atomic = 1;
    mask =
        IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
    return -ibv_modify_qp(qp, &a, mask);
}

inline int post(Word pair, Word id, ibv_sge source, Word target, int targetKey, unsigned flags) {
    ibv_send_wr request = {};
    request.wr_id = id;
    request.sg_list = &source;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_WRITE;
    request.send_flags = flags;
    request.wr.rdma.remote_addr = target;
    request.wr.rdma.rkey = targetKey;
    ibv_send_wr* refused;
    return -ibv_post_send(as<ibv_qp>(pair), &request, &refused);
}

inline int write(Word pair, Word id, Word source, int bytes, int sourceKey, Word target, int targetKey) {
    return post(pair, id, {uint64_t(source), uint32_t(bytes), uint32_t(sourceKey)}, target, targetKey, 0);
}

inline int writeWord(Word pair, Word id, Word value, Word target, int targetKey) {
    return post(pair, id, {reinterpret_cast<uint64_t>(&value), sizeof value, 0}, target, targetKey, IBV_SEND_INLINE);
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

} // namespace shunt
