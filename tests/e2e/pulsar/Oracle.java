import com.fasterxml.jackson.databind.ObjectMapper;
import java.math.BigDecimal;
import java.time.*;
import java.util.*;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.schema.*;
import org.apache.pulsar.client.impl.MessageIdImpl;

/** Reads and writes with Pulsar's Java client, and prints what it saw as one line of JSON. */
class Oracle {
  public static class Tally { public int count; public String note; }

  public static class WrongTally { public String count; }

  public enum Colour { RED, GREEN }

  public static class Reading {
    public String note;
    public byte[] blob;
    public BigDecimal price;
    public UUID id;
    public Date at;
    public float ratio;
    public Colour colour;
    public Map<String, List<Long>> series;

    public String toString() {
      return String.join(" ", note, Arrays.toString(blob), "" + price, "" + id, "" + at.toInstant(),
          "" + ratio, "" + colour, "" + series);
    }
  }

  /** A list for each Java class, so that one record tries it with several Avro types and values. */
  public static class Logical {
    public List<Instant> instantMillis, instantMicros, instantNanos;
    public List<LocalDateTime> localMillis, localMicros, localNanos;
    public List<LocalDate> days;
    public List<LocalTime> timeMillis, timeMicros;
    public List<BigDecimal> decimals, fixedDecimals, bigDecimals;
    public List<UUID> uuids, fixedUuids;
    public List<byte[]> durations;
  }

  static PulsarClient client;

  static <T> List<Message<T>> read(String topic, Schema<T> schema, int count) throws Exception {
    List<Message<T>> messages = new ArrayList<>();
    Consumer<T> consumer = client.newConsumer(schema).topic(topic).subscriptionName("" + UUID.randomUUID())
        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
    while (messages.size() < count) messages.add(consumer.receive(30, TimeUnit.SECONDS));
    return messages;
  }

  static <T> SchemaDefinition<T> defined(Class<T> type, String text) {
    return SchemaDefinition.<T>builder().withJsonDef(text).withClassLoader(type.getClassLoader())
        .withSupportSchemaVersioning(true).build();
  }

  @SuppressWarnings("unchecked")
  public static void main(String[] args) throws Exception {
    // The client's threads would keep a failed program alive.
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    ObjectMapper json = new ObjectMapper();
    Map<String, Object> asked = json.readValue(System.in, Map.class), seen = new HashMap<>();
    client = PulsarClient.builder().serviceUrl(args[0]).build();

    List<Object> tallies = new ArrayList<>();
    Schema<Tally> tally = Schema.AVRO(defined(Tally.class, (String) asked.get("tallySchema")));
    for (Message<Tally> message : read((String) asked.get("tallies"), tally, 3))
      tallies.add(Arrays.asList("" + message.getMessageId(), message.getKey(), message.getValue()));
    seen.put("tallies", tallies);
    try {
      read((String) asked.get("tallies"), Schema.AVRO(WrongTally.class), 0);
    } catch (PulsarClientException error) {
      seen.put("wrongSchema", error.getClass().getSimpleName());
    }

    seen.put("reading", "" + Schema.JSON(Reading.class).decode(
        read((String) asked.get("readings"), Schema.BYTES, 1).get(0).getData()));
    Logical logical = Schema.JSON(Logical.class).decode(
        read((String) asked.get("logical"), Schema.BYTES, 1).get(0).getData());
    Map<String, Object> texts = new HashMap<>();
    for (java.lang.reflect.Field field : Logical.class.getFields())
      texts.put(field.getName(), ((List<?>) field.get(logical)).stream()
          .map(item -> item instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : "" + item).toList());
    seen.put("logical", texts);
    GenericRecord proto = read((String) asked.get("protos"), Schema.AUTO_CONSUME(), 1).get(0).getValue();
    seen.put("proto", proto.getField("count"));

    List<Integer> partitions = new ArrayList<>();
    Producer<byte[]> producer = client.newProducer().topic((String) asked.get("keyed")).enableBatching(false).create();
    for (String key : (List<String>) asked.get("keys"))
      partitions.add(((MessageIdImpl) producer.newMessage().key(key).value(new byte[1]).send()).getPartitionIndex());
    seen.put("partitions", partitions);

    System.out.println("\n" + json.writeValueAsString(seen));
    Runtime.getRuntime().halt(0);
  }
}
