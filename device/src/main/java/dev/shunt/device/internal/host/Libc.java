package dev.shunt.device.internal.host;

import com.sun.jna.LastErrorException;
import com.sun.jna.Native;
import com.sun.jna.Platform;

/**
 * What the JDK lacks: {@code FileChannel.map} stops at 2 GiB and cannot unmap, and its sockets carry no descriptors. A
 * JavaCPP binding would need a C++ compiler. Linux's constants and structs here are the same on x86-64 and arm64.
 */
final class Libc {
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

    static native int madvise(long address, long bytes, int advice);

    static native int munmap(long address, long bytes);

    static native int getpagesize();

    static native int geteuid();

    static native int socket(int family, int type, int protocol) throws LastErrorException;

    static native int setsockopt(int socket, int level, int option, long[] value, int bytes) throws LastErrorException;

    static native int getsockopt(int socket, int level, int option, int[] value, int[] bytes) throws LastErrorException;

    static native int bind(int socket, byte[] address, int bytes) throws LastErrorException;

    static native int listen(int socket, int backlog) throws LastErrorException;

    static native int accept4(int socket, long address, long bytes, int flags) throws LastErrorException;

    static native int connect(int socket, byte[] address, int bytes) throws LastErrorException;

    static native long sendmsg(int socket, long message, int flags) throws LastErrorException;

    static native long recvmsg(int socket, long message, int flags) throws LastErrorException;

    static native int close(int file);
}
