// Publishes one payment, and retries without doubling it. With `sidecar dev` running:
//   mvn -q dependency:copy-dependencies && java -cp 'target/dependency/*' Send.java
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.math.BigDecimal;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

public class Send {
    static final String PRODUCER_URL =
        System.getenv().getOrDefault("PRODUCER_URL", "http://127.0.0.1:8082/producers");
    static final Duration ATTEMPT = Duration.ofSeconds(30); // above the sidecar's delivery timeout
    static final Duration GIVE_UP = Duration.ofMinutes(5); // below the time for which it keeps a key
    static final HttpClient CLIENT = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    static final ObjectMapper JSON = new ObjectMapper()
        .registerModule(new JavaTimeModule())
        // Otherwise an Instant is sent as seconds with a fraction, which is refused.
        .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS);

    /** Nothing was written. Fix the request. */
    static class Refused extends Exception {
        Refused(String problem) { super(problem); }
    }

    /** The records may be written. Send them again only with the same key and body. */
    static class Unconfirmed extends Exception {
        Unconfirmed(String key, String problem) { super("may be written, with key " + key + ": " + problem); }
    }

    record Reply(int status, long retryAfterSeconds, String answer) {}

    static String publish(String topic, String key, byte[] body)
            throws Refused, Unconfirmed, InterruptedException {
        Instant deadline = Instant.now().plus(GIVE_UP);
        boolean inDoubt = false;
        for (long backoff = 200; ; backoff = Math.min(backoff * 2, 10_000)) {
            Reply reply = post(topic, key, body);
            int status = reply.status();
            if (status == 200 || status == 202) { // 202: on the sidecar's disk, for a spooled topic
                return reply.answer();
            }
            boolean passing = status == 0 || status == 408 || status == 429 || status >= 500;
            inDoubt |= status == 0 || status >= 500; // a later refusal does not undo this attempt
            long pause = reply.retryAfterSeconds() * 1000 + ThreadLocalRandom.current().nextLong(backoff / 2, backoff);
            String problem = (status == 0 ? "no answer" : status) + ": " + reply.answer();
            if (!passing || Instant.now().plusMillis(pause).isAfter(deadline)) {
                if (inDoubt) throw new Unconfirmed(key, problem);
                throw new Refused(problem);
            }
            System.err.println("retrying after " + problem);
            Thread.sleep(pause);
        }
    }

    static Reply post(String topic, String key, byte[] body) throws InterruptedException {
        var request = HttpRequest.newBuilder(URI.create(PRODUCER_URL + "/" + topic))
            .header("Content-Type", "application/json")
            .header("Idempotency-Key", key)
            .POST(HttpRequest.BodyPublishers.ofByteArray(body));
        var pending = CLIENT.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString());
        try {
            var reply = pending.get(ATTEMPT.toSeconds(), TimeUnit.SECONDS);
            String retryAfter = reply.headers().firstValue("Retry-After").filter(s -> s.matches("\\d{1,9}")).orElse("0");
            return new Reply(reply.statusCode(), Long.parseLong(retryAfter), reply.body());
        } catch (ExecutionException | TimeoutException error) {
            return new Reply(0, 0, error.toString());
        } finally {
            pending.cancel(true);
        }
    }

    // A LocalDateTime in place of the Instant would have no offset, and be refused.
    record Payment(long id, Instant paid, BigDecimal amount, boolean captured, List<String> tags) {}

    public static void main(String[] args) throws Exception {
        // From a string, since new BigDecimal(19.99) is 19.98999...
        var payment = new Payment(9007199254740993L, Instant.now(), new BigDecimal("19.99"), false, List.of());
        byte[] body = JSON.writeValueAsBytes(Map.of(
            "valueSchemaVersion", 1,
            "bytesEncoding", "base64", // as Jackson writes a byte[]
            "records", List.of(Map.of("key", "alice", "value", payment))));
        System.out.println(publish(args.length > 0 ? args[0] : "payments", UUID.randomUUID().toString(), body));
    }
}
