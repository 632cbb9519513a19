package dev.shunt.device.internal.host;

import com.sun.jna.LastErrorException;
import com.sun.jna.Native;
import com.sun.jna.Platform;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.NativeLibraries;
import dev.shunt.device.internal.ProcessSharing;
import dev.shunt.device.internal.Sizes;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Host memory that other processes can map. It is a {@code memfd}, which has no name in any file system, so nothing is
 * left however its process ends. Peers open it through {@code /proc}, which only the same user may.
 */
public final class SharedMemory implements ProcessSharing {
    // From Linux's headers.
    private static final int MFD_CLOEXEC = 1;
    private static final int O_RDWR_CLOEXEC = 0x80002;
    private static final int OWNER_READ_WRITE = 0x180;
    private static final int PROT_READ_WRITE = 3;
    private static final int MAP_SHARED = 1;

    private static final Pattern TICKET = Pattern.compile("(/proc/\\d+/fd/\\d+) (shunt-[-0-9a-f]+) (\\d{1,18})");

    @Override
    public Exported allocate(long bytes) {
        String name = "shunt-" + UUID.randomUUID();
        long mapped = Math.max(bytes, 1);
        try (Cleanup cleanup = new Cleanup()) {
            int file = cleanup.add(Libc.memfd_create(name, MFD_CLOEXEC), Libc::close);
            Libc.fchmod(file, OWNER_READ_WRITE);
            Libc.ftruncate(file, mapped);
            long address = map(file, mapped, cleanup);
            String ticket = "/proc/" + ProcessHandle.current().pid() + "/fd/" + file + " " + name + " " + mapped;
            return new Exported(new Allocation(address, bytes, cleanup.transfer()::close), ticket);
        } catch (LastErrorException e) {
            throw new ShuntException(
                    "out of host memory: cannot allocate " + Sizes.describe(bytes) + " to share: " + e.getMessage(), e);
        } catch (LinkageError e) {
            throw NativeLibraries.explain(e, "cannot load JNA's native library, which sharing host memory needs");
        }
    }

    @Override
    public String export(long address, long bytes) {
        throw new IllegalArgumentException("host memory that Shunt did not allocate is private to its process, so"
                + " other processes cannot map it; use Communicator.allocate, with no allocator");
    }

    @Override
    public Allocation map(String ticket) {
        Matcher parts = TICKET.matcher(ticket);
        if (!parts.matches()) {
            throw new ShuntException("a peer's window is not host memory; all ranks must use the same kind of device");
        }
        long bytes = Long.parseLong(parts.group(3));
        try (Cleanup opened = new Cleanup();
                Cleanup mapped = new Cleanup()) {
            int file = opened.add(Libc.open(parts.group(1), O_RDWR_CLOEXEC), Libc::close);
            // Its owner may have died, and another process have taken its number.
            if (!Files.readSymbolicLink(Path.of("/proc/self/fd/" + file))
                    .toString()
                    .contains(parts.group(2))) {
                throw new ShuntException("a peer released its window before it could be mapped");
            }
            return new Allocation(map(file, bytes, mapped), bytes, mapped.transfer()::close);
        } catch (LastErrorException | IOException e) {
            throw new ShuntException(
                    "cannot map a peer's window through " + parts.group(1) + " (" + e.getMessage()
                            + "); the peer has died, or runs as another user",
                    e);
        }
    }

    public static void closeDescriptor(int file) {
        Libc.close(file);
    }

    private static long map(int file, long bytes, Cleanup owner) {
        long address = Libc.mmap(0, bytes, PROT_READ_WRITE, MAP_SHARED, file, 0);
        owner.add(() -> Libc.munmap(address, bytes));
        HostMemory.prepare(address, bytes);
        return address;
    }

    /** {@code FileChannel.map} stops at 2 GiB and cannot unmap, and a JavaCPP binding would need a C++ compiler. */
    private static final class Libc {
        static {
            Native.register(Libc.class, Platform.C_LIBRARY_NAME);
        }

        private Libc() {}

        @SuppressWarnings("checkstyle:MethodName")
        static native int memfd_create(String name, int flags) throws LastErrorException;

        static native int open(String path, int flags) throws LastErrorException;

        static native int fchmod(int file, int mode) throws LastErrorException;

        static native int ftruncate(int file, long bytes) throws LastErrorException;

        static native long mmap(long address, long bytes, int protection, int flags, int file, long offset)
                throws LastErrorException;

        static native int munmap(long address, long bytes);

        static native int close(int file);
    }
}
