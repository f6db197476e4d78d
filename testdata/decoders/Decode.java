import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.File;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.factories.DeserializationFormatFactory;
import org.apache.flink.table.factories.FactoryUtil;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.table.types.utils.TypeConversions;
import org.apache.flink.types.RowKind;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Reads Kafka's records with the decoders of Flink and Kafka Connect, and prints what they give.
 *
 * <p>The argument is a JSON file with a list of jobs. Each has a {@code decoder}, which is {@code
 * connect} or a Flink format, and {@code records} with a key and a value in base64. A Flink job also
 * has the {@code row} type and the format's {@code options}.
 *
 * <p>The output has a list for each job, of the rows that were {@code added} and {@code removed}, in
 * order. Every value is text, with bytes in base64. A job that fails gives an {@code error} instead.
 */
public final class Decode {
    private static final ObjectMapper JSON = new ObjectMapper();

    private Decode() {}

    public static void main(String[] args) throws IOException {
        ArrayNode outcomes = JSON.createArrayNode();
        for (JsonNode job : JSON.readTree(new File(args[0]))) {
            try {
                boolean isConnect = job.get("decoder").asText().equals("connect");
                outcomes.add(isConnect ? readWithConnect(job) : readWithFlink(job));
            } catch (Exception failure) {
                outcomes.addObject().put("error", causes(failure));
            }
        }
        JSON.writeValue(System.out, outcomes);
    }

    private static ArrayNode readWithFlink(JsonNode job) throws Exception {
        ClassLoader loader = Decode.class.getClassLoader();
        RowType type = (RowType) LogicalTypeParser.parse(job.get("row").asText(), loader);
        Configuration options = new Configuration();
        for (Map.Entry<String, JsonNode> option : job.get("options").properties()) {
            options.setString(option.getKey(), option.getValue().asText());
        }
        String format = job.get("decoder").asText();
        DeserializationSchema<RowData> decoder =
                FactoryUtil.discoverFactory(loader, DeserializationFormatFactory.class, format)
                        .createDecodingFormat(null, options)
                        .createRuntimeDecoder(
                                new NoPlanner(), TypeConversions.fromLogicalToDataType(type));
        decoder.open(null);

        List<RowData> rows = new ArrayList<>();
        for (JsonNode record : job.get("records")) {
            decoder.deserialize(record.get("value").binaryValue(), new ListCollector<>(rows));
        }
        ArrayNode events = JSON.createArrayNode();
        for (RowData row : rows) {
            RowKind kind = row.getRowKind();
            boolean isAdded = kind == RowKind.INSERT || kind == RowKind.UPDATE_AFTER;
            ObjectNode image = events.addObject().putObject(isAdded ? "added" : "removed");
            for (int at = 0; at < type.getFieldCount(); at++) {
                image.put(type.getFieldNames().get(at), flinkText(row, at, type.getTypeAt(at)));
            }
        }
        return events;
    }

    private static String flinkText(RowData row, int at, LogicalType type) {
        if (row.isNullAt(at)) {
            return null;
        }
        if (type.is(LogicalTypeRoot.DATE)) {
            return LocalDate.ofEpochDay(row.getInt(at)).toString();
        }
        Object value = RowData.createFieldGetter(type, at).getFieldOrNull(row);
        return text(value instanceof DecimalData ? ((DecimalData) value).toBigDecimal() : value);
    }

    /** With the converter's default settings, as a sink connector gets its records. */
    private static ArrayNode readWithConnect(JsonNode job) throws IOException {
        ArrayNode events = JSON.createArrayNode();
        try (JsonConverter keys = new JsonConverter();
                JsonConverter values = new JsonConverter()) {
            keys.configure(Map.of(), true);
            values.configure(Map.of(), false);
            for (JsonNode record : job.get("records")) {
                Struct key = convert(keys, record.get("key"));
                Struct value = convert(values, record.get("value"));
                // DDL and watermarks have no images.
                if (value.schema().field("before") == null) {
                    continue;
                }
                addImage(events, "removed", value.getStruct("before"), key);
                addImage(events, "added", value.getStruct("after"), key);
            }
        }
        return events;
    }

    private static Struct convert(JsonConverter converter, JsonNode bytes) throws IOException {
        Struct struct = (Struct) converter.toConnectData("topic", bytes.binaryValue()).value();
        struct.validate();
        return struct;
    }

    private static void addImage(ArrayNode events, String name, Struct image, Struct key) {
        if (image != null) {
            ObjectNode event = events.addObject();
            event.set(name, connectText(image));
            event.set("key", connectText(key));
        }
    }

    private static ObjectNode connectText(Struct struct) {
        ObjectNode fields = JSON.createObjectNode();
        for (Field field : struct.schema().fields()) {
            fields.put(field.name(), text(struct.get(field)));
        }
        return fields;
    }

    private static String text(Object value) {
        if (value instanceof byte[]) {
            return Base64.getEncoder().encodeToString((byte[]) value);
        }
        if (value instanceof BigDecimal) {
            return ((BigDecimal) value).toPlainString();
        }
        return value == null ? null : value.toString();
    }

    /** Flink's own message repeats the whole record, so the innermost cause comes first. */
    private static String causes(Throwable failure) {
        Throwable cause = failure.getCause();
        return cause == null ? failure.toString() : causes(cause) + "\n" + failure;
    }

    /** Flink's planner would give a decoder the types of its output, which nothing here reads. */
    private static final class NoPlanner implements DynamicTableSource.Context {
        @Override
        public <T> TypeInformation<T> createTypeInformation(DataType type) {
            return createTypeInformation(type.getLogicalType());
        }

        @Override
        @SuppressWarnings("unchecked")
        public <T> TypeInformation<T> createTypeInformation(LogicalType type) {
            return (TypeInformation<T>) TypeInformation.of(RowData.class);
        }

        @Override
        public DynamicTableSource.DataStructureConverter createDataStructureConverter(DataType type) {
            throw new UnsupportedOperationException("no decoder converts its rows");
        }
    }
}
