import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.errors.DataException;
import org.apache.kafka.connect.storage.Converter;

/** Reads Avro records of the benchmark's types, in Confluent's framing. Each task has its own. */
public class FramedAvroConverter implements Converter {
  private static final int FRAME_BYTES = 5;

  private record Known(GenericDatumReader<GenericRecord> reader, Schema schema) {}

  private final Map<Integer, Known> known = new HashMap<>();
  private String registry;
  private BinaryDecoder decoder;
  private GenericRecord reused;

  @Override
  public void configure(Map<String, ?> keys, boolean isKey) {
    registry = (String) keys.get("schema.registry.url");
  }

  @Override
  public byte[] fromConnectData(String topic, Schema schema, Object value) {
    throw new DataException("This converter only reads.");
  }

  @Override
  public SchemaAndValue toConnectData(String topic, byte[] value) {
    Known kind = known.computeIfAbsent(ByteBuffer.wrap(value).getInt(1), this::fetch);
    int size = value.length - FRAME_BYTES;
    decoder = DecoderFactory.get().binaryDecoder(value, FRAME_BYTES, size, decoder);
    try {
      reused = kind.reader().read(reused, decoder);
    } catch (IOException error) {
      throw new DataException(error);
    }
    return new SchemaAndValue(kind.schema(), converted(kind.schema(), reused));
  }

  private Known fetch(int id) {
    try (InputStream answer = URI.create(registry + "/schemas/ids/" + id).toURL().openStream()) {
      String text = new ObjectMapper().readTree(answer).get("schema").asText();
      org.apache.avro.Schema avro = new org.apache.avro.Schema.Parser().parse(text);
      return new Known(new GenericDatumReader<>(avro), schemaOf(avro));
    } catch (IOException error) {
      throw new DataException(error);
    }
  }

  private static Schema schemaOf(org.apache.avro.Schema avro) {
    return switch (avro.getType()) {
      case LONG -> Schema.INT64_SCHEMA;
      case DOUBLE -> Schema.FLOAT64_SCHEMA;
      case STRING -> Schema.STRING_SCHEMA;
      case BOOLEAN -> Schema.BOOLEAN_SCHEMA;
      case RECORD -> {
        SchemaBuilder struct = SchemaBuilder.struct().name(avro.getFullName());
        avro.getFields().forEach(field -> struct.field(field.name(), schemaOf(field.schema())));
        yield struct.build();
      }
      default -> throw new DataException("This converter does not read " + avro.getType());
    };
  }

  private static Object converted(Schema schema, Object value) {
    if (schema.type() != Schema.Type.STRUCT) {
      return schema.type() == Schema.Type.STRING ? value.toString() : value;
    }
    Struct struct = new Struct(schema);
    for (Field field : schema.fields()) {
      struct.put(field, converted(field.schema(), ((GenericRecord) value).get(field.index())));
    }
    return struct;
  }
}
