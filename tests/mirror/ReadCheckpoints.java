import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.connect.mirror.RemoteClusterUtils;

/** Prints a group's translated offsets. Arguments: bootstrap servers, source alias, group. */
public class ReadCheckpoints {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> client = new HashMap<>(Map.of("bootstrap.servers", arguments[0]));
        RemoteClusterUtils.translateOffsets(client, arguments[1], arguments[2], Duration.ofSeconds(60))
            .forEach((partition, at) -> System.out.println(partition + " " + at.offset() + " " + at.metadata()));
    }
}
