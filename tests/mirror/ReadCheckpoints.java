import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.connect.mirror.Heartbeat;
import org.apache.kafka.connect.mirror.RemoteClusterUtils;

/**
 * Prints a group's translated offsets, whether the source is upstream, and how many hops away.
 * Then a heartbeat. Arguments: bootstrap servers, source alias, group, its key and value in hex.
 */
public class ReadCheckpoints {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> client = new HashMap<>(Map.of("bootstrap.servers", arguments[0]));
        RemoteClusterUtils.translateOffsets(client, arguments[1], arguments[2], Duration.ofSeconds(60))
            .forEach((partition, at) -> System.out.println(partition + " " + at.offset() + " " + at.metadata()));
        System.out.println(RemoteClusterUtils.upstreamClusters(client).contains(arguments[1]));
        System.out.println(RemoteClusterUtils.replicationHops(client, arguments[1]));
        byte[] key = HexFormat.of().parseHex(arguments[3]);
        byte[] value = HexFormat.of().parseHex(arguments[4]);
        Heartbeat beat = Heartbeat.deserializeRecord(new ConsumerRecord<>("heartbeats", 0, 0, key, value));
        System.out.println(beat.sourceClusterAlias() + " " + beat.targetClusterAlias() + " " + beat.timestamp());
    }
}
