package dev.shunt.comm.internal.rendezvous;

import dev.shunt.comm.internal.bootstrap.Topology;
import dev.shunt.device.internal.environment.Settings;
import java.lang.System.Logger.Level;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What a launcher's variables say of this process and its job. */
public final class LaunchEnvironment {
    private static final int FIRST_PORT = 20_000;
    private static final int PORTS = 10_000;

    private record Launcher(String rank, String size, String localRank) {}

    // Innermost first: torchrun may run under mpirun, and either under Slurm. A batch script has SLURM_PROCID and
    // SLURM_NTASKS without being a task, so it is the step's size that counts.
    private static final List<Launcher> LAUNCHERS = List.of(
            new Launcher("RANK", "WORLD_SIZE", "LOCAL_RANK"),
            new Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
            new Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
            new Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"));

    private static final List<String> JOB_IDS =
            List.of("TORCHELASTIC_RUN_ID", "OMPI_MCA_orte_precondition_transports", "PMIX_NAMESPACE", "SLURM_JOB_ID");

    private static final Pattern ADDRESS = Pattern.compile("\\[?(.+?)]?:(\\d{1,5})");
    private static final Pattern FIRST_NODE = Pattern.compile("(?:[^,\\[]|\\[[^]]*])+");

    private final Settings settings;
    private final int rank;
    private final int size;
    private final int localRank;

    private LaunchEnvironment(Settings settings, int rank, int size, int localRank) {
        this.settings = settings;
        this.rank = rank;
        this.size = size;
        this.localRank = localRank;
    }

    /** With no launcher, a job of one rank. */
    public static LaunchEnvironment of(Settings settings) {
        for (Launcher launcher : LAUNCHERS) {
            Optional<Long> size = settings.number(launcher.size, 1, Topology.MAX_RANKS);
            if (size.isPresent()) {
                long rank = settings.number(launcher.rank, 0, size.get() - 1)
                        .orElseThrow(() -> new IllegalArgumentException(
                                launcher.size + " is set, but " + launcher.rank + " is not; set both, or neither"));
                // PMI-2 has no local rank, and a script that sets RANK from Slurm's may leave it out.
                boolean isTask = settings.text("SLURM_PROCID").equals(settings.text(launcher.rank))
                        && settings.text("SLURM_STEP_NUM_TASKS").equals(settings.text(launcher.size));
                long localRank = settings.number(launcher.localRank, 0, Topology.MAX_RANKS - 1)
                        .or(() ->
                                isTask ? settings.number("SLURM_LOCALID", 0, Topology.MAX_RANKS - 1) : Optional.empty())
                        .orElse(rank);
                return new LaunchEnvironment(settings, (int) rank, size.get().intValue(), (int) localRank);
            }
        }
        return new LaunchEnvironment(settings, 0, 1, 0);
    }

    public int rank() {
        return rank;
    }

    public int size() {
        return size;
    }

    public int localRank() {
        return localRank;
    }

    /** Logs {@link #warnings}. */
    public void warnOfMistakes() {
        warnings(Runtime.getRuntime().availableProcessors())
                .forEach(warning -> System.getLogger("dev.shunt").log(Level.WARNING, warning));
    }

    /** What is likely to be a mistake in how a process with this many CPUs was started. */
    List<String> warnings(int cpus) {
        List<String> warnings = new ArrayList<>();
        boolean launched = LAUNCHERS.stream()
                .anyMatch(launcher -> settings.text(launcher.size).isPresent());
        String tasks = settings.text("SLURM_NTASKS").orElse("1");
        if (!launched && !tasks.equals("1")) {
            warnings.add("this Slurm job has " + tasks
                    + " tasks, but the program was not started by srun, so it is one process; put srun before it");
        }
        if (rank == 0 && size > 1 && cpus == 1 && settings.text("SLURM_JOB_ID").isPresent()) {
            warnings.add("this task has one CPU, which the network's proxy thread must share with"
                    + " it; give srun --cpus-per-task=2 or more");
        }
        return warnings;
    }

    /** Where rank 0 listens. Its name is left for the caller to resolve, since it may not exist yet. */
    public InetSocketAddress rendezvous() {
        Optional<String> named = settings.text("SHUNT_RENDEZVOUS");
        if (named.isPresent()) {
            Matcher parts = ADDRESS.matcher(named.get());
            int port = parts.matches() ? Integer.parseInt(parts.group(2)) : 0;
            if (port < 1 || port > 65_535) {
                throw new IllegalArgumentException(
                        "SHUNT_RENDEZVOUS must be host:port, with a port from 1 to 65535, but is '" + named.get()
                                + "'");
            }
            return InetSocketAddress.createUnresolved(parts.group(1), port);
        }
        String host = settings.text("MASTER_ADDR")
                .or(() -> firstSlurmNode().map(this::hostOfSlurmNode))
                .orElse("127.0.0.1");
        // PyTorch holds MASTER_PORT itself. Otherwise jobs that share a node get ports of their own.
        long port = settings.number("MASTER_PORT", 1, 65_534)
                .map(taken -> taken + 1)
                .orElse((long) FIRST_PORT + Math.floorMod(jobId().hashCode(), PORTS));
        return InetSocketAddress.createUnresolved(host, (int) port);
    }

    // The other ranks can only guess that rank 0 is on the first node, and that its name is a host's. Rank 0 can check.
    private String hostOfSlurmNode(String first) {
        String remedy = "; set SHUNT_RENDEZVOUS to this machine's address and a free port, on every rank";
        Optional<String> here = settings.text("SLURMD_NODENAME").filter(name -> rank == 0);
        if (here.isPresent() && !here.get().equals(first)) {
            throw new IllegalArgumentException("rank 0 is on Slurm's node " + here.get()
                    + ", but the other ranks will look for it on the first, " + first + remedy);
        }
        if (settings.text("SLURM_JOB_NUM_NODES").equals(Optional.of("1"))) {
            return "127.0.0.1";
        }
        if (here.isPresent() && new InetSocketAddress(first, 0).isUnresolved()) {
            throw new IllegalArgumentException(
                    "rank 0 is on Slurm's node " + first + ", which is not a host's name" + remedy);
        }
        return first;
    }

    /** The first of a list such as {@code gpu[07-09,12],cpu3}. */
    private Optional<String> firstSlurmNode() {
        // mpirun's daemons are a step of their own that may leave out rank 0's node.
        boolean inStep = settings.text("OMPI_COMM_WORLD_SIZE").isEmpty();
        return settings.text(inStep ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST")
                .flatMap(list -> FIRST_NODE.matcher(list).results().findFirst())
                .map(first -> first.group().replaceAll("\\[(\\d+)[^]]*]", "$1"));
    }

    /** {@code SHUNT_TOKEN}, or what the launcher knows the job by, which others could guess. */
    public String secret() {
        return settings.text("SHUNT_TOKEN").orElseGet(() -> {
            if (rank == 0 && !RendezvousId.isLoopback(rendezvous())) {
                String warning = "SHUNT_TOKEN is not set, so anyone who can reach "
                        + rendezvous().getHostString()
                        + " and guess the job's id could join it; set it to a random secret on every rank";
                System.getLogger("dev.shunt").log(Level.WARNING, warning);
            }
            return "job " + jobId();
        });
    }

    private String jobId() {
        boolean startedBySlurm = LAUNCHERS.subList(0, 2).stream()
                .allMatch(outer -> settings.text(outer.size).isEmpty());
        String step = startedBySlurm ? settings.text("SLURM_STEP_ID").orElse("") : "";
        return JOB_IDS.stream()
                        .flatMap(name -> settings.text(name).stream())
                        .findFirst()
                        .orElse("") + "." + step;
    }
}
