package dev.shunt.comm.internal;

import dev.shunt.device.internal.Backend;
import java.util.Collections;
import java.util.List;

/**
 * Where a rank stands among its peers.
 *
 * @param team a name that all ranks of the communicator share
 * @param ranksOnDevice ranks that share its device, itself included
 * @param firstOnDevice whether it is the lowest of those
 * @param oneDevice whether all ranks share it, so that no link lies between them
 * @param readsWell whether reading from peers is about as fast as writing to them
 * @param gpuThreads whether any process has several ranks on GPUs, whose kernels may wait on one another
 * @param manyProcesses whether there is more than one process
 */
public record Topology(
        String team,
        int ranksOnDevice,
        boolean firstOnDevice,
        boolean oneDevice,
        boolean readsWell,
        boolean gpuThreads,
        boolean manyProcesses) {
    static Topology of(List<Member> members, int rank, Backend backend) {
        List<String> devices = members.stream().map(Member::device).toList();
        int sharing = Collections.frequency(devices, devices.get(rank));
        long processes = members.stream().map(Member::process).distinct().count();
        return new Topology(
                members.get(0).id(),
                sharing,
                devices.indexOf(devices.get(rank)) == rank,
                sharing == members.size(),
                devices.stream().distinct().allMatch(backend::readsWellFrom),
                backend.isCuda() && processes < members.size(),
                processes > 1);
    }
}
