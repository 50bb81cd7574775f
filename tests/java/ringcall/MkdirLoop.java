package ringcall;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.util.GenericOptionsParser;

/**
 * Runs Hadoop's {@code fs -mkdir -p} for one new child of PARENT after another, for as long as the
 * local FILE exists. It prints each path that it has created, and exits at the first failure.
 *
 * <pre>MkdirLoop [-conf SITE] PARENT FILE</pre>
 */
public final class MkdirLoop {
    private MkdirLoop() {}

    public static void main(String[] args) throws Exception {
        GenericOptionsParser options = new GenericOptionsParser(args);
        String[] rest = options.getRemainingArgs();
        FsShell shell = new FsShell(options.getConfiguration());
        for (int index = 0; Files.exists(Path.of(rest[1])); index++) {
            String path = String.format(Locale.ROOT, "%s/%08d", rest[0], index);
            if (shell.run(new String[] {"-mkdir", "-p", path}) != 0) {
                System.exit(1);
            }
            System.out.println(path);
        }
        System.exit(0);
    }
}
