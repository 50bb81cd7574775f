package ringcall;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.Semaphore;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.util.GenericOptionsParser;

/**
 * Creates, renames and deletes empty files from several threads. Each of these calls fails if it
 * runs twice, or if an earlier one was lost. The first failure ends the program with status 1.
 *
 * <pre>WriteLoad [-Dkey=value]... URI</pre>
 *
 * Each line of stdin is a command, which is confirmed with {@code completed command N}.
 * {@code progress} waits until every thread has written more files. {@code verify} stops the
 * threads, and compares the listing with the acknowledged writes.
 */
public final class WriteLoad {
    private static final int THREAD_COUNT = 8;
    private static final int FILES_PER_PROGRESS = 10;

    private WriteLoad() {}

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        GenericOptionsParser options = new GenericOptionsParser(args);
        FileSystem fs = FileSystem.get(URI.create(options.getRemainingArgs()[0]), options.getConfiguration());
        List<Writer> writers = new ArrayList<>();
        for (int index = 0; index < THREAD_COUNT; index++) {
            writers.add(new Writer(fs, new Path("/writer-" + index)));
            writers.get(index).start();
        }

        BufferedReader stdin = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        int commandCount = 0;
        for (String command = stdin.readLine(); command != null; command = stdin.readLine()) {
            for (Writer writer : writers) {
                switch (command) {
                    case "progress" -> writer.waitForProgress();
                    case "verify" -> writer.stopAndVerify();
                    default -> throw new IllegalArgumentException("unknown command " + command);
                }
            }
            System.out.println("completed command " + ++commandCount);
        }
        Runtime.getRuntime().halt(0);
    }

    private static final class Writer extends Thread {
        private final FileSystem fs;
        private final Path directory;
        private final Set<String> expectedNames = new TreeSet<>();
        private final Semaphore writtenFiles = new Semaphore(0);
        private volatile boolean isStopping;

        Writer(FileSystem fs, Path directory) {
            this.fs = fs;
            this.directory = directory;
        }

        @Override
        public void run() {
            try {
                for (int index = 0; !isStopping; index++) {
                    writeFile(index);
                    writtenFiles.release();
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        private void writeFile(int index) throws IOException {
            Path created = new Path(directory, "created-" + index);
            Path renamed = new Path(directory, "renamed-" + index);
            fs.create(created, false).close();
            if (!fs.rename(created, renamed)) {
                throw new AssertionError("rename of " + created + " returned false");
            }
            if (index % 2 == 0) {
                expectedNames.add(renamed.getName());
            } else if (!fs.delete(renamed, false)) {
                throw new AssertionError("delete of " + renamed + " returned false");
            }
        }

        void waitForProgress() throws InterruptedException {
            writtenFiles.drainPermits();
            writtenFiles.acquire(FILES_PER_PROGRESS);
        }

        void stopAndVerify() throws InterruptedException, IOException {
            isStopping = true;
            join();
            Set<String> missingNames = new TreeSet<>(expectedNames);
            for (FileStatus status : fs.listStatus(directory)) {
                if (!missingNames.remove(status.getPath().getName())) {
                    throw new AssertionError("unexpected file " + status.getPath());
                }
            }
            if (!missingNames.isEmpty()) {
                throw new AssertionError("lost files in " + directory + ": " + missingNames);
            }
        }
    }
}
