package dev.shunt.ep.kernels.internal.ht;

import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.ep.kernels.internal.args.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;

/** The manifests that the agents of a node hold, for host kernels. The device half is {@code ht/manifest.cuh}. */
public record HostMetadata(StagingLayout staging, int chunks, int topK, int ranks, int rankBuckets) {
    public static HostMetadata of(HtLayout scheme) {
        Geometry geometry = scheme.geometry();
        return new HostMetadata(
                scheme.staging(), scheme.chunking().count(), geometry.topK(), geometry.ranks(), geometry.rankBuckets());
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

    int batch(long manifest) {
        return HostMemory.getInt(manifest);
    }

    public long bytes(int batch) {
        return claim(0, batch, 0);
    }

    /** The address of {@link #before}. */
    long count(long manifest, int bucket, int chunk) {
        return manifest + StagingLayout.COUNTS_OFFSET + (bucket * (chunks + 1L) + chunk) * Integer.BYTES;
    }

    int before(long manifest, int bucket, int chunk) {
        return HostMemory.getInt(count(manifest, bucket, chunk));
    }

    int total(long manifest, int bucket) {
        return before(manifest, bucket, chunks);
    }

    int countIn(long manifest, int bucket, int chunk) {
        return before(manifest, bucket, chunk + 1) - before(manifest, bucket, chunk);
    }

    long claim(long manifest, int token, int k) {
        return manifest + staging.claimsOffset() + ((long) token * topK + k) * StagingLayout.CLAIM.bytes();
    }
}
