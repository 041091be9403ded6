import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URL;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Has a broker ask the tests' checker about each token and its extensions, as a cloud's asks its IAM. */
public class AskChecker implements AuthenticateCallbackHandler {
    record Token(String value, String principalName, long lifetimeMs, Set<String> scope, Long startTimeMs)
            implements OAuthBearerToken {}

    private String checker;

    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> jaas) {
        checker = (String) jaas.get(0).getOptions().get("checker");
    }

    public void handle(Callback[] callbacks) throws IOException {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback asked) {
                String[] answer = post("/token", asked.tokenValue()).split(" ");
                if (answer.length == 2) {
                    asked.token(new Token(asked.tokenValue(), answer[0], Long.parseLong(answer[1]), Set.of(), null));
                } else {
                    asked.error("invalid_token", null, null);
                }
            } else if (callback instanceof OAuthBearerExtensionsValidatorCallback asked) {
                for (var extension : asked.inputExtensions().map().entrySet()) {
                    post("/extension", extension.getKey() + "=" + extension.getValue());
                }
            }
        }
    }

    private String post(String path, String body) throws IOException {
        var connection = (HttpURLConnection) new URL(checker + path).openConnection();
        connection.setDoOutput(true);
        connection.getOutputStream().write(body.getBytes());
        try (var answer = connection.getInputStream()) {
            return new String(answer.readAllBytes());
        }
    }

    public void close() {}
}
