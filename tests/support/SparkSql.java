import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import org.apache.spark.sql.SparkSession;

/** Takes one statement per connection. Answers with a line of JSON per row, then OK or an error. */
public class SparkSql {
  public static void main(String[] arguments) throws Exception {
    SparkSession spark = SparkSession.builder().getOrCreate();
    int port = Integer.parseInt(arguments[0]);
    try (ServerSocket server = new ServerSocket(port, 8, InetAddress.getByName("127.0.0.1"))) {
      while (true) {
        try (Socket client = server.accept();
            PrintStream out = new PrintStream(client.getOutputStream(), false, "UTF-8")) {
          var in = new InputStreamReader(client.getInputStream(), StandardCharsets.UTF_8);
          String statement = new BufferedReader(in).readLine();
          if (statement == null) continue;
          try {
            spark.sql(statement).toJSON().collectAsList().forEach(out::println);
            out.println("OK");
          } catch (Throwable error) {
            error.printStackTrace();
            out.println(error.toString().replace('\n', ' '));
          }
        }
      }
    }
  }
}
