package dev.shunt.comm.internal.tcp;

import dev.shunt.comm.internal.net.Command;
import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.Transport;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import java.io.Closeable;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.ObjIntConsumer;
import org.jspecify.annotations.Nullable;

/** Carries each command as one {@link Frame}. */
final class TcpTransport implements Transport {
    // With more, asking which sockets are ready costs less than trying each.
    private static final int MOST_POLLED = 4;

    private final String host;
    private final @Nullable Connection[] byRank;
    private final List<Connection> connections = new ArrayList<>();
    private final RegionViews regions = new RegionViews();
    private final Cleanup sockets;
    private final ObjIntConsumer<String> onLoss;
    private final @Nullable Selector selector;

    TcpTransport(
            String host,
            int ranks,
            Map<Integer, SocketChannel> channels,
            ObjIntConsumer<String> onLoss,
            Cleanup sockets) {
        this.onLoss = onLoss;
        this.host = host;
        this.sockets = sockets;
        byRank = new Connection[ranks];
        channels.forEach((peer, channel) -> {
            Connection connection = new Connection(peer, channel);
            byRank[peer] = connection;
            connections.add(connection);
        });
        selector = connections.size() > MOST_POLLED ? openSelector() : null;
    }

    private Selector openSelector() {
        try {
            Selector opened = sockets.add(Selector.open(), TcpTransport::closeQuietly);
            for (Connection connection : connections) {
                connection.channel.register(opened, SelectionKey.OP_READ, connection);
            }
            return opened;
        } catch (IOException e) {
            throw new ShuntException("cannot watch the connections to internode peers: " + e.getMessage(), e);
        }
    }

    @Override
    public String describe() {
        return "tcp on " + host;
    }

    @Override
    public boolean reachesDevice() {
        return false;
    }

    @Override
    public byte[] register(Region region, int dmaBuffer) {
        regions.open(region);
        return new byte[0];
    }

    @Override
    public void connect(Region region, List<byte[]> descriptors) {}

    @Override
    public void unregister(Region region) {
        for (Connection connection : connections) {
            if (connection.open && connection.writer.reads(region)) {
                connection.lose("it stopped taking a frame");
            }
        }
        regions.close(region);
    }

    @Override
    public boolean send(Command command) {
        Connection connection = byRank[command.peer];
        return connection == null || !connection.open || connection.writer.add(command);
    }

    @Override
    public boolean progress() {
        boolean worked = false;
        for (int i = 0; i < connections.size(); i++) {
            Connection connection = connections.get(i);
            worked |= connection.open && connection.writer.write();
            worked |= selector == null && connection.open && connection.read();
        }
        try {
            return (selector != null && selector.selectNow(key -> ((Connection) key.attachment()).read()) > 0)
                    || worked;
        } catch (IOException e) {
            throw new ShuntException("cannot watch the connections to internode peers: " + e.getMessage(), e);
        }
    }

    @Override
    public boolean isIdle() {
        for (int i = 0; i < connections.size(); i++) {
            if (connections.get(i).open && !connections.get(i).writer.isEmpty()) {
                return false;
            }
        }
        return true;
    }

    @Override
    public void close() {
        sockets.close();
    }

    private static void closeQuietly(Closeable resource) {
        try {
            resource.close();
        } catch (IOException e) {
            System.getLogger("dev.shunt").log(Level.DEBUG, "cannot close a socket", e);
        }
    }

    private final class Connection {
        private final int peer;
        private final SocketChannel channel;
        private final FrameReader reader;
        private final FrameWriter writer;
        private boolean open = true;

        Connection(int peer, SocketChannel channel) {
            this.peer = peer;
            this.channel = channel;
            reader = new FrameReader(peer, channel, regions, sockets);
            writer = new FrameWriter(channel, regions, sockets);
        }

        boolean read() {
            try {
                return reader.read();
            } catch (IOException e) {
                lose(String.valueOf(e.getMessage()));
                return false;
            }
        }

        // A peer that has finished closes its end too, so a loss is an error only for whoever then waits for it.
        void lose(String how) {
            open = false;
            closeQuietly(channel);
            onLoss.accept(how, peer);
        }
    }
}
