package ringcall;

import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.security.authentication.util.KerberosName;
import org.apache.hadoop.util.MachineList;

/**
 * Evaluates security settings with Hadoop's classes. Each line of the file in {@code args[0]} has a
 * key, its value and a user, separated by tabs. For each, it prints the short name that a loopback
 * client runs as, {@code REFUSED}, or {@code INVALID} if the value stops a server from starting.
 */
public final class SecurityOracle {
    private SecurityOracle() {}

    public static void main(String[] args) throws Exception {
        KerberosName.setRuleMechanism("hadoop");
        for (String line : Files.readAllLines(Path.of(args[0]))) {
            String[] fields = line.split("\t", -1);
            System.out.println(evaluateCase(fields[0], fields[1], fields[2]));
        }
    }

    private static String evaluateCase(String key, String value, String user) {
        try {
            if (key.endsWith(".hosts")) {
                return new MachineList(value).includes("127.0.0.1") ? user : "REFUSED";
            }
            KerberosName.setRules(value);
        } catch (IllegalArgumentException invalid) {
            return "INVALID";
        }
        try {
            String shortName = new KerberosName(user).getShortName();
            return shortName.isEmpty() ? "REFUSED" : shortName;
        } catch (Exception error) {
            return "REFUSED";
        }
    }
}
