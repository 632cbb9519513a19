package dev.shunt.device.internal.host;

import com.sun.jna.LastErrorException;
import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Allocation;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.Mapping;
import dev.shunt.device.internal.Sizes;
import dev.shunt.device.internal.WindowMemory;
import dev.shunt.device.internal.environment.NativeLibraries;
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
public final class SharedMemory implements WindowMemory {
    // From Linux's headers.
    private static final int MFD_CLOEXEC = 1;
    private static final int O_RDWR_CLOEXEC = 0x80002;
    private static final int OWNER_READ_WRITE = 0x180;
    private static final int PROT_READ_WRITE = 3;
    private static final int MAP_SHARED = 1;
    private static final int MADV_DONTNEED = 4;
    private static final int MADV_REMOVE = 9;

    private static final Pattern TICKET = Pattern.compile("(/proc/\\d+/fd/\\d+) (shunt-[-0-9a-f]+) (\\d{1,18})");

    /** The system gives it new pages, zeroed, as they are touched, so waking has nothing to do. */
    private record Pages(Allocation memory, String ticket, int advice) implements Mapping {
        @Override
        public void sleep() {
            long page = Libc.getpagesize();
            long first = Sizes.roundUp(memory.address(), page);
            long end = (memory.address() + memory.bytes()) / page * page;
            Libc.madvise(first, Math.max(0, end - first), advice);
        }
    }

    @Override
    public Mapping allocate(long bytes, boolean shared) {
        if (!shared) {
            return new Pages(NativeHeap.allocate(bytes), "", MADV_DONTNEED);
        }
        String name = "shunt-" + UUID.randomUUID();
        long mapped = Math.max(bytes, 1);
        try (Cleanup cleanup = new Cleanup()) {
            int file = cleanup.add(Libc.memfd_create(name, MFD_CLOEXEC), Libc::close);
            Libc.fchmod(file, OWNER_READ_WRITE);
            Libc.ftruncate(file, mapped);
            long address = map(file, mapped, cleanup);
            String ticket = "/proc/" + ProcessHandle.current().pid() + "/fd/" + file + " " + name + " " + mapped;
            return new Pages(new Allocation(address, bytes, cleanup.transfer()::close), ticket, MADV_REMOVE);
        } catch (LastErrorException e) {
            throw new ShuntException(
                    "out of host memory: cannot allocate " + Sizes.describe(bytes) + " to share: " + e.getMessage(), e);
        } catch (LinkageError e) {
            throw NativeLibraries.explain(e, "cannot load JNA's native library, which sharing host memory needs");
        }
    }

    @Override
    public Mapping export(long address, long bytes) {
        throw new IllegalArgumentException("host memory that Shunt did not allocate is private to its process, so"
                + " other processes cannot map it; use Communicator.allocate, with no allocator");
    }

    @Override
    public Mapping map(String ticket) {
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
            return Mapping.fixed(new Allocation(map(file, bytes, mapped), bytes, mapped.transfer()::close), ticket);
        } catch (LastErrorException | IOException e) {
            throw new ShuntException(
                    "cannot map a peer's window through " + parts.group(1) + " (" + e.getMessage()
                            + "); the peer has died, or runs as another user",
                    e);
        }
    }

    private static long map(int file, long bytes, Cleanup owner) {
        long address = Libc.mmap(0, bytes, PROT_READ_WRITE, MAP_SHARED, file, 0);
        owner.add(() -> Libc.munmap(address, bytes));
        HostMemory.prepare(address, bytes);
        return address;
    }
}
