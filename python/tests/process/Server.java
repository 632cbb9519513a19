import dev.shunt.comm.Communicator;
import dev.shunt.device.DType;
import dev.shunt.device.Device;
import dev.shunt.device.Stream;
import dev.shunt.device.Tensor;
import dev.shunt.reshard.Mesh;
import dev.shunt.reshard.ReshardPlan;
import dev.shunt.reshard.Resharder;
import dev.shunt.reshard.Shard;
import dev.shunt.reshard.Sharding;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** The last rank of a job whose trainer is in Python. It prints the weights that it gets. */
public final class Server {
    public static void main(String[] arguments) {
        try (Communicator communicator = Communicator.builder().device(Device.cpu()).connect();
                Resharder resharder = Resharder.create(communicator);
                Stream stream = Device.cpu().newStream();
                Tensor weight = Device.cpu().allocate(DType.FP32, 3, 2)) {
            Sharding whole = Sharding.of(Mesh.startingAt(communicator.rank(), 1), Sharding.replicate());
            ReshardPlan plan = resharder.plan().add("weight", Shard.NONE, Shard.of(weight, whole, 3, 2)).build();
            plan.run(stream);
            ByteBuffer bytes = ByteBuffer.allocate((int) weight.bytes()).order(ByteOrder.LITTLE_ENDIAN);
            weight.copyTo(bytes, stream);
            while (bytes.hasRemaining()) {
                System.out.print(bytes.getFloat() + " ");
            }
        }
    }
}
