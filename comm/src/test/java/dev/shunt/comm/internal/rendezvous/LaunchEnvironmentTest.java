package dev.shunt.comm.internal.rendezvous;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.shunt.device.internal.environment.Settings;
import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LaunchEnvironmentTest {
    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 | 5 8 1",
                "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0 | 2 4 0",
                "PMI_RANK=1 PMI_SIZE=2 | 1 2 1",
                "PMI_RANK=3 PMI_SIZE=4 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1 | 3 4 1",
                "RANK=3 WORLD_SIZE=4 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0 | 3 4 3",
                "SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=16 SLURM_LOCALID=1 | 9 16 1",
                "SLURM_PROCID=0 SLURM_NTASKS=16 | 0 1 0"
            })
    void innermostLauncherSaysWhoThisIs(String variables, String expected) {
        LaunchEnvironment job = job(variables);

        assertThat(job.rank() + " " + job.size() + " " + job.localRank()).isEqualTo(expected);
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "SHUNT_RENDEZVOUS=a:7 MASTER_ADDR=b MASTER_PORT=9 | a | 7",
                "SHUNT_RENDEZVOUS=[::1]:7 | ::1 | 7",
                "MASTER_ADDR=b MASTER_PORT=29500 | b | 29501",
                "SLURM_STEP_NODELIST=gpu[07-09,12],cpu3 MASTER_PORT=1 | gpu07 | 2",
                "SLURM_STEP_NODELIST=r[2,4]n[10-12]-ib,x MASTER_PORT=1 | r2n10-ib | 2",
                "MASTER_PORT=1 | 127.0.0.1 | 2"
            })
    void rendezvousFollowsTheLauncher(String variables, String host, int port) {
        assertThat(job(variables).rendezvous()).isEqualTo(InetSocketAddress.createUnresolved(host, port));
    }

    @Test
    void likelyMistakesUnderSlurmAreWarnedOf() {
        String step = "SLURM_JOB_ID=1 SLURM_NTASKS=2 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2";

        assertThat(job("SLURM_JOB_ID=1 SLURM_NTASKS=2").warnings(4))
                .singleElement()
                .asString()
                .contains("srun");
        assertThat(job(step).warnings(1)).singleElement().asString().contains("--cpus-per-task");
        assertThat(job(step).warnings(2)).isEmpty();
    }

    @Test
    void jobsOnOneNodeDifferInPortAndSecret() {
        assertThat(job("SLURM_JOB_ID=1").rendezvous())
                .isNotEqualTo(job("SLURM_JOB_ID=2").rendezvous());
        assertThat(job("SLURM_JOB_ID=1 SLURM_STEP_ID=0").secret())
                .isNotEqualTo(job("SLURM_JOB_ID=1 SLURM_STEP_ID=1").secret());
    }

    @ParameterizedTest
    @CsvSource({
        "RANK=4 WORLD_SIZE=4, RANK must be",
        "WORLD_SIZE=2, RANK is not",
        "SLURM_STEP_NODELIST=n[1-2] SLURMD_NODENAME=n2, node n2",
        "SHUNT_RENDEZVOUS=host, SHUNT_RENDEZVOUS must be"
    })
    void badVariableIsNamed(String variables, String message) {
        assertThatThrownBy(() -> job(variables).rendezvous()).hasMessageContaining(message);
    }

    private static LaunchEnvironment job(String variables) {
        return LaunchEnvironment.of(new Settings(Arrays.stream(variables.split(" "))
                .map(pair -> pair.split("="))
                .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1]))));
    }
}
