package dev.shunt.comm.internal.tcp;

import static java.util.Objects.requireNonNull;

import dev.shunt.comm.internal.net.Region;
import dev.shunt.comm.internal.net.RegionTable;
import dev.shunt.comm.internal.net.Transport;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.ByteChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.ObjIntConsumer;
import org.jspecify.annotations.Nullable;

/**
 * Carries puts and signals as frames, which the receiver checks against its regions. A frame never holds an address.
 *
 * <pre>
 * | region (4) | bytes (4), 0 for a signal | offset (8) | the bytes, or the signal's value (8) |
 * </pre>
 */
final class TcpTransport implements Transport {
    private static final int HEADER_BYTES = 16;
    private static final int BUFFER_BYTES = 1 << 18;
    private static final int MAX_PAYLOAD_BYTES = BUFFER_BYTES / 2;

    private final String host;
    private final @Nullable Connection[] byRank;
    private final List<Connection> connections = new ArrayList<>();
    private final RegionTable<Region> regions = new RegionTable<>();
    private final Cleanup sockets;
    private final ObjIntConsumer<String> onLoss;

    TcpTransport(
            String host,
            int ranks,
            Map<Integer, ByteChannel> channels,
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
        regions.put(region.id(), region);
        return new byte[0];
    }

    @Override
    public void connect(Region region, List<byte[]> descriptors) {}

    @Override
    public void unregister(Region region) {
        regions.remove(region.id());
    }

    @Override
    public long put(int peer, int region, long offset, long source, long bytes) {
        Connection connection = requireNonNull(byRank[peer]);
        Region own = regions.get(region);
        if (own == null || connection.closed) {
            return bytes;
        }
        ByteBuffer out = connection.out;
        int taken = (int) Math.min(Math.min(bytes, MAX_PAYLOAD_BYTES), out.remaining() - HEADER_BYTES);
        if (taken <= 0) {
            return 0;
        }
        out.putInt(region).putInt(taken).putLong(offset);
        long from = own.address() + source;
        out.put(out.position(), HostMemory.viewOf(from), HostMemory.indexOf(from), taken);
        out.position(out.position() + taken);
        return taken;
    }

    @Override
    public boolean signal(int peer, int region, long offset, long value) {
        Connection connection = requireNonNull(byRank[peer]);
        if (connection.closed) {
            return true;
        }
        if (connection.out.remaining() < HEADER_BYTES + Long.BYTES) {
            return false;
        }
        connection.out.putInt(region).putInt(0).putLong(offset).putLong(value);
        return true;
    }

    @Override
    public boolean progress() {
        boolean worked = false;
        for (int i = 0; i < connections.size(); i++) {
            Connection connection = connections.get(i);
            worked |= !connection.closed && connection.progress();
        }
        return worked;
    }

    @Override
    public boolean isIdle() {
        for (int i = 0; i < connections.size(); i++) {
            if (!connections.get(i).closed && connections.get(i).out.position() > 0) {
                return false;
            }
        }
        return true;
    }

    @Override
    public void close() {
        sockets.close();
    }

    // Not allocateDirect, which only the collector frees.
    private ByteBuffer newBuffer() {
        long address = sockets.add(NativeHeap.allocate(BUFFER_BYTES), Allocation::release)
                .address();
        return HostMemory.slice(address, BUFFER_BYTES).order(ByteOrder.LITTLE_ENDIAN);
    }

    private final class Connection {
        private final int peer;
        private final ByteChannel channel;
        private final ByteBuffer in = newBuffer();
        private final ByteBuffer out = newBuffer();
        private boolean closed;

        Connection(int peer, ByteChannel channel) {
            this.peer = peer;
            this.channel = channel;
        }

        // A peer that has finished closes its end too, so a loss is an error only for whoever then waits for it.
        boolean progress() {
            try {
                int read = channel.read(in);
                if (read < 0) {
                    throw new EOFException(in.position() > 0 ? "it was cut in the middle of a frame" : "it was closed");
                }
                if (read > 0) {
                    in.flip();
                    boolean whole = true;
                    while (whole) {
                        whole = deliverFrame();
                    }
                    in.compact();
                }
                return write() > 0 || read > 0;
            } catch (IOException e) {
                closed = true;
                onLoss.accept(String.valueOf(e.getMessage()), peer);
                return false;
            }
        }

        private int write() {
            if (closed || out.position() == 0) {
                return 0;
            }
            try {
                return channel.write(out.flip());
            } catch (IOException e) {
                out.position(out.limit()); // what the peer sent before it left may still be unread
                return 0;
            } finally {
                out.compact();
            }
        }

        private boolean deliverFrame() {
            if (in.remaining() < HEADER_BYTES) {
                return false;
            }
            int start = in.position();
            int declared = in.getInt(start + Integer.BYTES);
            long offset = in.getLong(start + Long.BYTES);
            int bytes = declared == 0 ? Long.BYTES : declared;
            Region region = regions.get(in.getInt(start));
            if (bytes < 0
                    || bytes > MAX_PAYLOAD_BYTES
                    || offset < 0
                    || (declared == 0 && offset % Long.BYTES != 0)
                    || (region != null && offset > region.bytes() - bytes)) {
                throw new ShuntException("rank " + peer + " sent " + bytes + " bytes for offset " + offset
                        + ", which its region cannot hold; the connection is corrupt");
            }
            if (in.remaining() < HEADER_BYTES + bytes) {
                return false;
            }
            if (region != null) { // otherwise this rank has closed it
                long to = region.address() + offset;
                if (declared == 0) {
                    HostMemory.storeRelease(to, in.getLong(start + HEADER_BYTES));
                } else {
                    HostMemory.viewOf(to).put(HostMemory.indexOf(to), in, start + HEADER_BYTES, bytes);
                }
            }
            in.position(start + HEADER_BYTES + bytes);
            return true;
        }
    }
}
