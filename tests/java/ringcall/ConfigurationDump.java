package ringcall;

import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.HdfsConfiguration;

/**
 * Prints what Hadoop's Configuration reads from each subdirectory of a directory.
 *
 * <p>Arguments: the directory, then the keys. Each line has the tab-separated fields subdirectory,
 * key, getter and result. The result is "error", "unset", or "=" and the value's UTF-8 in hex. A
 * typed getter is printed only if it yields a value.
 */
public final class ConfigurationDump {
  public static void main(String[] args) {
    // Registers the deprecated names of HDFS.
    HdfsConfiguration.init();
    for (File directory : new File(args[0]).listFiles()) {
      Configuration conf = new Configuration(false);
      conf.addResource(new Path(directory + "/core-site.xml"));
      conf.addResource(new Path(directory + "/hdfs-site.xml"));
      boolean isLoaded = !evaluate(conf::size).equals("error");
      for (String key : Arrays.copyOfRange(args, 1, args.length)) {
        String prefix = directory.getName() + "\t" + key + "\t";
        String text = isLoaded ? evaluate(() -> conf.get(key)) : "error";
        System.out.println(prefix + "text\t" + text);
        if (text.startsWith("=")) {
          printTypedValues(prefix, conf, key);
        }
      }
    }
  }

  private static void printTypedValues(String prefix, Configuration conf, String key) {
    printIfValid(prefix + "long", () -> conf.getLong(key, 0));
    printIfValid(prefix + "bytes", () -> conf.getLongBytes(key, 0));
    printIfValid(prefix + "millis", () -> conf.getTimeDuration(key, 0, TimeUnit.MILLISECONDS));
    printIfValid(prefix + "double", () -> Double.doubleToLongBits(conf.getDouble(key, 0)));
    // getBoolean returns its default for an invalid value.
    printIfValid(prefix + "boolean", () ->
        conf.getBoolean(key, true) == conf.getBoolean(key, false) ? conf.getBoolean(key, true) : null);
    printIfValid(prefix + "list", () ->
        conf.getTrimmedStringCollection(key).stream()
            .filter(item -> !item.isEmpty())
            .collect(Collectors.joining("|")));
  }

  private static void printIfValid(String prefix, Supplier<Object> getter) {
    String result = evaluate(getter);
    if (result.startsWith("=")) {
      System.out.println(prefix + "\t" + result);
    }
  }

  private static String evaluate(Supplier<Object> getter) {
    try {
      Object value = getter.get();
      return value == null
          ? "unset"
          : "=" + HexFormat.of().formatHex(value.toString().getBytes(StandardCharsets.UTF_8));
    } catch (RuntimeException e) {
      return "error";
    }
  }
}
