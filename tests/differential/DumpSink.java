import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.*;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;

/**
 * Describes the records that it is given, in the notation of notation.py. It writes them to
 * dump.file once the task has read dump.records records, counting those that never reach it.
 */
public class DumpSink extends SinkConnector {
    private Map<String, String> config;

    public String version() { return "1"; }
    public ConfigDef config() { return new ConfigDef(); }
    public void start(Map<String, String> config) { this.config = config; }
    public void stop() {}
    public Class<? extends Task> taskClass() { return DumpTask.class; }
    public List<Map<String, String>> taskConfigs(int most) { return List.of(config); }

    public static class DumpTask extends SinkTask {
        private static final ObjectMapper JSON = new ObjectMapper();

        private final List<Object> rows = new ArrayList<>();
        private final JsonConverter jsonWriter = new JsonConverter();
        private final SimpleHeaderConverter textWriter = new SimpleHeaderConverter();
        private Map<String, String> config;

        public String version() { return "1"; }
        public void stop() {}

        public void start(Map<String, String> config) {
            this.config = config;
            jsonWriter.configure(
                Map.of("schemas.enable", "false", "replace.null.with.default", "false"), false);
        }

        public void put(Collection<SinkRecord> records) {
            for (SinkRecord record : records) {
                List<Object> headers = new ArrayList<>();
                record.headers().forEach(each -> headers.add(Arrays.asList(each.key(), header(each))));
                Map<String, Object> row = new HashMap<>();
                row.put("origin", List.of(
                    record.originalTopic(), record.originalKafkaPartition(), record.originalKafkaOffset()));
                row.put("topic", record.topic());
                row.put("partition", record.kafkaPartition());
                row.put("offset", record.kafkaOffset());
                row.put("timestamp", record.timestamp());
                row.put("key_schema", schema(record.keySchema()));
                row.put("key", value(record.key()));
                row.put("value_schema", schema(record.valueSchema()));
                row.put("value", value(record.value()));
                row.put("headers", headers);
                rows.add(row);
            }
        }

        public void flush(Map<TopicPartition, OffsetAndMetadata> reached) {
            long read = reached.values().stream().mapToLong(OffsetAndMetadata::offset).sum();
            Path file = Path.of(config.get("dump.file")), draft = Path.of(file + ".draft");
            if (read < Long.parseLong(config.get("dump.records")) || Files.exists(file)) return;
            try {
                Files.write(draft, JSON.writeValueAsBytes(rows));
                Files.move(draft, file, StandardCopyOption.ATOMIC_MOVE);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        /** As Kafka's own converters write it. */
        private Object header(Header header) {
            if (header.value() == null) return null;
            return switch (config.get("dump.headers")) {
                case "json" -> json(header.schema(), header.value());
                case "string" -> text(
                    textWriter.fromConnectHeader("", header.key(), header.schema(), header.value()));
                default -> value(header.value());
            };
        }

        private String json(Schema schema, Object value) {
            try {
                return text(jsonWriter.fromConnectData("", schema, value));
            } catch (RuntimeException error) {
                // SimpleHeaderConverter gives a mixed array or map a schema with no item type.
                return schema == null ? "\"cannot be written\"" : json(null, value);
            }
        }

        private static String text(byte[] utf8) { return new String(utf8, StandardCharsets.UTF_8); }

        private static Object schema(Schema schema) {
            if (schema == null) return null;
            Map<String, Object> described = new HashMap<>();
            described.put("type", schema.type().getName());
            described.put("optional", schema.isOptional());
            described.put("name", schema.name());
            described.put("version", schema.version());
            described.put("doc", schema.doc());
            described.put("parameters", schema.parameters());
            described.put("default", value(schema.defaultValue()));
            if (schema.type() == Schema.Type.STRUCT) {
                described.put("fields", schema.fields().stream()
                    .map(field -> List.of(field.name(), schema(field.schema()))).toList());
            }
            if (schema.type() == Schema.Type.MAP) described.put("keys", schema(schema.keySchema()));
            if (schema.type() == Schema.Type.MAP || schema.type() == Schema.Type.ARRAY) {
                described.put("values", schema(schema.valueSchema()));
            }
            described.values().removeIf(Objects::isNull);
            return described;
        }

        private static Object value(Object value) {
            return switch (value) {
                case null -> null;
                case Boolean flag -> "boolean " + flag;
                case Byte number -> "int8 " + number;
                case Short number -> "int16 " + number;
                case Integer number -> "int32 " + number;
                case Long number -> "int64 " + number;
                case Float number -> "float32 " + "%08x".formatted(Float.floatToIntBits(number));
                case Double number -> "float64 " + "%016x".formatted(Double.doubleToLongBits(number));
                case BigDecimal number -> "decimal " + number.unscaledValue() + "e" + -number.scale();
                case Date instant -> "millis " + instant.getTime();
                case String text -> "string " + text;
                case byte[] bytes -> "bytes " + HexFormat.of().formatHex(bytes);
                case ByteBuffer buffer -> value(buffer.array());
                case List<?> items -> items.stream().map(DumpTask::value).toList();
                case Map<?, ?> map -> {
                    Map<String, Object> entries = new HashMap<>();
                    map.forEach((key, item) -> entries.put(String.valueOf(value(key)), value(item)));
                    yield entries;
                }
                case Struct struct -> {
                    Map<String, Object> fields = new HashMap<>();
                    struct.schema().fields().forEach(field ->
                        fields.put(field.name(), value(struct.getWithoutDefault(field.name()))));
                    yield fields;
                }
                default -> throw new IllegalArgumentException(value.getClass().getName());
            };
        }
    }
}
