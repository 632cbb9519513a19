package dev.shunt.device.internal.cuda;

import dev.shunt.device.ShuntException;
import dev.shunt.device.internal.environment.NativeLibraries;
import dev.shunt.device.internal.environment.Settings;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import org.bytedeco.cuda.global.nvrtc;
import org.bytedeco.javacpp.Loader;
import org.jspecify.annotations.Nullable;

/** Finds and loads the driver and NVRTC. It names no CUDA class until their libraries are in the process. */
public final class CudaLibraries {
    static final String TO_USE_CUDA_12 = "put version 12.9-9.10-1.5.12 of org.bytedeco:cuda on the class path"
            + " instead, or for a command set SHUNT_CUDA=12";

    private static final int MAJOR_VERSION = boundVersion();
    private static final String NVRTC = "libnvrtc.so." + MAJOR_VERSION;
    private static final String RUNTIME = "libcudart.so." + MAJOR_VERSION;
    // For tests, which put a stand-in for the driver on the loader path.
    private static final boolean ASSUMES_DRIVER = Boolean.getBoolean("shunt.cuda.assumeDriver");

    private static boolean loaded;
    private static @Nullable String failure;

    private CudaLibraries() {}

    /** That of the CUDA which the bindings on the class path are for. */
    public static int majorVersion() {
        return MAJOR_VERSION;
    }

    private static int boundVersion() {
        try {
            return String.valueOf(Loader.getVersion("org.bytedeco", "cuda")).startsWith("12.") ? 12 : 13;
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Whether the kernel has a GPU to offer. Asking this first spares hosts without one the loading of CUDA. */
    public static boolean hasDriver() {
        return Files.exists(Path.of("/dev/nvidiactl")) || Files.exists(Path.of("/dev/dxg")) || ASSUMES_DRIVER;
    }

    /** Loads the libraries, once. With no driver it loads the toolkit's stub instead, which is enough to compile. */
    public static synchronized void load() {
        if (!loaded && failure == null) {
            List<Path> places = searchPath(Settings.ofEnvironment());
            try {
                loadFrom(places);
                loaded = true;
            } catch (LinkageError e) {
                ShuntException explained = NativeLibraries.explain(e, likelyCause(places, e));
                failure = explained.getMessage();
                throw explained;
            }
        }
        if (failure != null) {
            throw new ShuntException(failure);
        }
    }

    /** The directories that are tried, in order, before the system loader's own. */
    static List<Path> searchPath(Settings settings) {
        Set<Path> places = new LinkedHashSet<>();

        settings.text("CUDA_HOME").ifPresent(root -> addToolkit(places, root));
        settings.text("CUDA_PATH").ifPresent(root -> addToolkit(places, root));
        settings.text("LD_LIBRARY_PATH").stream()
                .flatMap(Pattern.compile(":")::splitAsStream)
                .filter(entry -> !entry.isEmpty())
                .forEach(entry -> places.add(Path.of(entry).toAbsolutePath()));
        // The Python package names the toolkit that pip installed with PyTorch.
        Optional.ofNullable(System.getProperty("shunt.cuda.home")).stream()
                .flatMap(Pattern.compile(":")::splitAsStream)
                .forEach(root -> addToolkit(places, root));
        settings.text("CONDA_PREFIX").ifPresent(root -> addToolkit(places, root));
        for (String root : List.of("/usr/local/cuda", "/usr/local/cuda-" + MAJOR_VERSION, "/opt/cuda", "/opt/conda")) {
            addToolkit(places, root);
        }
        return List.copyOf(places);
    }

    private static void addToolkit(Set<Path> places, String root) {
        for (String directory : List.of("lib64", "lib", "targets/x86_64-linux/lib", "targets/sbsa-linux/lib")) {
            places.add(Path.of(root, directory).toAbsolutePath());
        }
    }

    private static void loadFrom(List<Path> places) {
        if (!hasDriver()) {
            find(places, "stubs/libcuda.so").ifPresent(CudaLibraries::loadFile);
        }
        find(places, RUNTIME).ifPresent(CudaLibraries::loadFile);
        find(places, NVRTC).ifPresent(library -> {
            // NVRTC opens its builtins by name, which finds them only if they are on the loader path or already in.
            builtinsBeside(library).ifPresent(CudaLibraries::loadFile);
            loadFile(library);
        });
        Loader.load(org.bytedeco.cuda.global.cudart.class);
        Loader.load(org.bytedeco.cuda.global.nvrtc.class);
    }

    private static Optional<Path> find(List<Path> places, String file) {
        return places.stream()
                .map(place -> place.resolve(file))
                .filter(Files::exists)
                .findFirst();
    }

    private static Optional<Path> builtinsBeside(Path nvrtc) {
        try (DirectoryStream<Path> found =
                Files.newDirectoryStream(nvrtc.getParent(), "libnvrtc-builtins.so." + MAJOR_VERSION + "*")) {
            Iterator<Path> files = found.iterator();
            return files.hasNext() ? Optional.of(files.next()) : Optional.empty();
        } catch (IOException e) {
            return Optional.empty();
        }
    }

    private static void loadFile(Path library) {
        System.load(library.toString());
    }

    private static String likelyCause(List<Path> places, LinkageError error) {
        List<String> missing = List.of(NVRTC, RUNTIME).stream()
                .filter(file -> find(places, file).isEmpty())
                .toList();
        if (missing.isEmpty()) {
            return "cannot load CUDA (" + error.getMessage() + "); these bindings need a driver for CUDA "
                    + MAJOR_VERSION;
        }
        return "cannot find " + String.join(" or ", missing)
                + " under CUDA_HOME, on the loader path, in the conda environment or in"
                + " /usr/local/cuda; install the CUDA "
                + MAJOR_VERSION
                + " toolkit, or conda-forge's cuda-nvrtc and cuda-cudart, and if it is in an"
                + " unusual place set CUDA_HOME"
                + (MAJOR_VERSION == 12 ? "" : ". With CUDA 12, " + TO_USE_CUDA_12);
    }
}
