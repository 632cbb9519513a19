package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.ht.layout.HtLayout;
import dev.shunt.ep.kernels.internal.ht.layout.StagingLayout;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/** The metadata that the forwarders of a node hold, for host kernels. The device half is {@code ht/metadata.cuh}. */
public record HostMetadata(StagingLayout staging, int chunks, int topK, int ranks, int rankBuckets) {
    public static HostMetadata of(HtLayout layout) {
        Geometry geometry = layout.geometry();
        return new HostMetadata(
                layout.staging(), layout.chunking().count(), geometry.topK(), geometry.ranks(), geometry.rankBuckets());
    }

    int rankBucket(int rank) {
        return rank * rankBuckets;
    }

    int expertBucket(int route) {
        return rankBucket(Route.rank(route)) + 1 + Route.localExpert(route);
    }

    int nodeBucket(int node) {
        return rankBucket(ranks) + node;
    }

    int batch(long metadata) {
        return HostMemory.getInt(metadata);
    }

    public long bytes(int batch) {
        return routingEntry(0, batch, 0);
    }

    /** The address of {@link #before}. */
    long count(long metadata, int bucket, int chunk) {
        return metadata + StagingLayout.COUNTS_OFFSET + (bucket * (chunks + 1L) + chunk) * Integer.BYTES;
    }

    int before(long metadata, int bucket, int chunk) {
        return HostMemory.getInt(count(metadata, bucket, chunk));
    }

    int total(long metadata, int bucket) {
        return before(metadata, bucket, chunks);
    }

    int countIn(long metadata, int bucket, int chunk) {
        return before(metadata, bucket, chunk + 1) - before(metadata, bucket, chunk);
    }

    long routingEntry(long metadata, int token, int k) {
        return metadata
                + staging.routingEntriesOffset()
                + ((long) token * topK + k) * StagingLayout.ROUTING_ENTRY.bytes();
    }
}
