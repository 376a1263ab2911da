import java.util.*;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.sink.*;

/** Takes records and keeps none. */
public class IdleSink extends SinkConnector {
    private Map<String, String> config;

    public String version() { return "1"; }
    public ConfigDef config() { return new ConfigDef(); }
    public void start(Map<String, String> config) { this.config = config; }
    public void stop() {}
    public Class<? extends Task> taskClass() { return IdleTask.class; }
    public List<Map<String, String>> taskConfigs(int most) { return Collections.nCopies(most, config); }

    public static class IdleTask extends SinkTask {
        public String version() { return "1"; }
        public void start(Map<String, String> config) {}
        public void put(Collection<SinkRecord> records) {}
        public void stop() {}
    }
}
