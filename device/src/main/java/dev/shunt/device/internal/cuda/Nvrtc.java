package dev.shunt.device.internal.cuda;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.Cleanup;
import dev.shunt.device.internal.host.HostMemory;
import dev.shunt.device.internal.host.NativeHeap;
import dev.shunt.device.internal.jit.Binary;
import dev.shunt.device.internal.jit.KernelCompiler;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.Map;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import org.bytedeco.cuda.global.nvrtc;
import org.bytedeco.cuda.nvrtc._nvrtcProgram;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.javacpp.Pointer;
import org.bytedeco.javacpp.PointerPointer;
import org.bytedeco.javacpp.SizeTPointer;

/** NVIDIA's run-time compiler. It needs no GPU. */
public final class Nvrtc implements KernelCompiler {
    // The library's destructors run at exit, and would crash any compilation, and with it the JVM. So exit waits for
    // those that have begun, and lets no other begin.
    private static final ReentrantReadWriteLock EXIT = new ReentrantReadWriteLock();

    static {
        try {
            Runtime.getRuntime().addShutdownHook(new Thread(EXIT.writeLock()::lock, "shunt-jit-exit"));
        } catch (IllegalStateException exiting) {
            // The caller is itself a shutdown hook, which exit waits for.
        }
    }

    /** Loads the library, or throws a {@link ShuntException} that says how to get it. */
    public Nvrtc() {
        CudaLibraries.load();
    }

    @Override
    public String version() {
        int[] major = new int[1];
        int[] minor = new int[1];
        check(nvrtc.nvrtcVersion(major, minor), "nvrtcVersion");
        return "nvrtc " + major[0] + "." + minor[0];
    }

    @Override
    public Binary compile(Unit unit) {
        try (Cleanup cleanup = new Cleanup()) {
            if (EXIT.hasQueuedThreads() || !EXIT.readLock().tryLock()) {
                throw new ShuntException("cannot compile " + unit.instance() + ", since the JVM is exiting");
            }
            cleanup.add(EXIT.readLock()::unlock);
            _nvrtcProgram program = new _nvrtcProgram();
            Map<String, String> headers = unit.headers();
            check(
                    nvrtc.nvrtcCreateProgram(
                            program,
                            text(unit.text(), cleanup),
                            text("kernel.cu", cleanup),
                            headers.size(),
                            texts(headers.values(), cleanup),
                            texts(headers.keySet(), cleanup)),
                    "nvrtcCreateProgram");
            cleanup.add(() -> nvrtc.nvrtcDestroyProgram(program));
            check(nvrtc.nvrtcAddNameExpression(program, unit.instance()), "nvrtcAddNameExpression");

            int status = nvrtc.nvrtcCompileProgram(program, unit.options().size(), texts(unit.options(), cleanup));
            SizeTPointer size = new SizeTPointer(NativeHeap.scratch(Long.BYTES, cleanup));
            if (status != nvrtc.NVRTC_SUCCESS) {
                check(nvrtc.nvrtcGetProgramLogSize(program, size), "nvrtcGetProgramLogSize");
                byte[] log = new byte[Math.toIntExact(size.get())];
                check(nvrtc.nvrtcGetProgramLog(program, log), "nvrtcGetProgramLog");
                throw new ShuntException(version() + " cannot compile " + unit.instance() + " with " + unit.options()
                        + ": " + nvrtc.nvrtcGetErrorString(status).getString() + "\n"
                        + new String(log, StandardCharsets.UTF_8).trim());
            }

            BytePointer symbol = new BytePointer((Pointer) null);
            check(nvrtc.nvrtcGetLoweredName(program, unit.instance(), symbol), "nvrtcGetLoweredName");
            check(nvrtc.nvrtcGetCUBINSize(program, size), "nvrtcGetCUBINSize");
            byte[] cubin = new byte[Math.toIntExact(size.get())];
            check(nvrtc.nvrtcGetCUBIN(program, cubin), "nvrtcGetCUBIN");
            return new Binary(symbol.getString(), ByteBuffer.wrap(cubin));
        }
    }

    private static BytePointer text(String value, Cleanup cleanup) {
        byte[] bytes = value.getBytes(StandardCharsets.UTF_8);
        Pointer terminated = NativeHeap.scratch(bytes.length + 1L, cleanup);
        HostMemory.write(terminated.address(), ByteBuffer.wrap(bytes));
        return new BytePointer(terminated);
    }

    private static PointerPointer<Pointer> texts(Collection<String> values, Cleanup cleanup) {
        Pointer array = NativeHeap.scratch((long) values.size() * Long.BYTES, cleanup);
        long entry = array.address();
        for (String value : values) {
            HostMemory.putLong(entry, text(value, cleanup).address());
            entry += Long.BYTES;
        }
        return new PointerPointer<>(array);
    }

    private static void check(int status, String call) {
        if (status != nvrtc.NVRTC_SUCCESS) {
            throw new ShuntException(
                    call + " failed: " + nvrtc.nvrtcGetErrorString(status).getString());
        }
    }
}
