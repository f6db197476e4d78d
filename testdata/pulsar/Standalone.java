import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Executors;
import javax.crypto.SecretKey;
import org.apache.pulsar.PulsarStandaloneStarter;
import org.apache.pulsar.broker.ServiceConfiguration;
import org.apache.pulsar.broker.authentication.utils.AuthTokenUtils;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;

/**
 * A standalone Pulsar, with a loopback HTTP server through which tests use Apache's Java client.
 *
 * <p>The arguments are that server's port, and then the broker's own. {@code /read?TOPIC} answers
 * with all of a topic's messages, and {@code /token?ROLE,SECONDS} with a signed token.
 */
public final class Standalone {
  private final PulsarClient client;
  private final SecretKey tokenKey;

  private interface Route {
    Object answer(String query) throws Exception;
  }

  private Standalone(ServiceConfiguration config) throws IOException {
    client =
        PulsarClient.builder()
            .serviceUrl("pulsar://127.0.0.1:" + config.getBrokerServicePort().orElseThrow())
            .authentication(
                config.getBrokerClientAuthenticationPlugin(),
                config.getBrokerClientAuthenticationParameters())
            .build();
    String keyUrl = config.getProperties().getProperty("tokenSecretKey");
    tokenKey = AuthTokenUtils.decodeSecretKey(AuthTokenUtils.readKeyFromUrl(keyUrl));
  }

  public static void main(String[] args) {
    try {
      start(Integer.parseInt(args[0]), List.of(args).subList(1, args.length));
    } catch (Exception error) {
      // The broker's threads would keep the process alive.
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  private static void start(int port, List<String> brokerArgs) throws Exception {
    var broker = new PulsarStandaloneStarter(brokerArgs.toArray(String[]::new));
    broker.start();
    var standalone = new Standalone(broker.getConfig());
    var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), port), 0);
    server.createContext("/read", exchange -> serve(exchange, standalone::read));
    server.createContext("/token", exchange -> serve(exchange, standalone::token));
    server.setExecutor(Executors.newCachedThreadPool());
    server.start();
  }

  private static void serve(HttpExchange exchange, Route route) throws IOException {
    int status = 200;
    Object answer;
    try {
      answer = route.answer(exchange.getRequestURI().getQuery());
    } catch (Exception error) {
      status = 500;
      answer = error.toString();
    }
    try (exchange) {
      byte[] body = new ObjectMapper().writeValueAsBytes(answer);
      exchange.sendResponseHeaders(status, body.length);
      exchange.getResponseBody().write(body);
    }
  }

  private Object read(String topic) throws Exception {
    var messages = new ArrayList<Map<String, Object>>();
    List<String> partitions = client.getPartitionsForTopic(topic, true).get();
    for (int index = 0; index < partitions.size(); index++) {
      try (Reader<byte[]> reader =
          client
              .newReader()
              .topic(partitions.get(index))
              .startMessageId(MessageId.earliest)
              .create()) {
        while (reader.hasMessageAvailable()) {
          messages.add(describe(index, reader.readNext()));
        }
      }
    }
    return messages;
  }

  private static Map<String, Object> describe(int partition, Message<byte[]> message) {
    var fields = new HashMap<String, Object>();
    fields.put("partition", partition);
    fields.put("key", message.hasKey() ? message.getKeyBytes() : null);
    fields.put("value", message.getValue());
    fields.put("properties", message.getProperties());
    return fields;
  }

  private Object token(String query) {
    String[] words = query.split(",");
    var expiry = new Date(System.currentTimeMillis() + 1000 * Long.parseLong(words[1]));
    return AuthTokenUtils.createToken(tokenKey, words[0], Optional.of(expiry));
  }
}
