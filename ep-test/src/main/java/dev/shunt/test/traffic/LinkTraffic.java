package dev.shunt.test.traffic;

import dev.shunt.ep.config.Placement;
import dev.shunt.ep.kernels.internal.host.HostRouter;
import dev.shunt.ep.kernels.internal.launch.RowPath;
import dev.shunt.ep.kernels.internal.placement.Route;
import dev.shunt.ep.kernels.internal.shape.Geometry;
import java.util.function.IntBinaryOperator;
import java.util.stream.IntStream;

/** Counts the bytes that one rank's tokens put on links, payload and headers, as the kernels move them. */
public interface LinkTraffic {
    /**
     * What one operation moves.
     *
     * @param link between any two ranks
     * @param network the part of that between nodes
     */
    record Bytes(long link, long network) {
        public static Bytes of(long withinNodes, long betweenNodes) {
            return new Bytes(withinNodes + betweenNodes, betweenNodes);
        }

        public Bytes plus(Bytes other) {
            return new Bytes(link + other.link, network + other.network);
        }
    }

    /** Each token's routes, without those that are none. {@code routeOf} takes a token's index and an expert. */
    static int[][] routesOf(Geometry geometry, long[][] ids, IntBinaryOperator routeOf) {
        HostRouter router = new HostRouter(geometry, routeOf);
        int[][] routes = new int[ids.length][];
        for (int token = 0; token < ids.length; token++) {
            router.resolve(token, ids[token]);
            routes[token] = IntStream.range(0, ids[token].length)
                    .map(router::route)
                    .filter(route -> route != Route.NONE)
                    .toArray();
        }
        return routes;
    }

    /** The same, under the group's own placement, with no replicas. */
    static int[][] routesOf(Geometry geometry, long[][] ids) {
        Placement placement = geometry.placement();
        return routesOf(
                geometry, ids, (token, expert) -> Route.to(placement.rankOf(expert), placement.localIndexOf(expert)));
    }

    Bytes route();

    Bytes dispatch(RowPath path);

    Bytes combine(RowPath path);
}
