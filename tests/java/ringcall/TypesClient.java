package ringcall;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.lang.reflect.Method;
import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.HashSet;
import java.util.Objects;
import java.util.Set;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.io.BooleanWritable;
import org.apache.hadoop.io.ByteWritable;
import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.io.DoubleWritable;
import org.apache.hadoop.io.FloatWritable;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.ShortWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.VIntWritable;
import org.apache.hadoop.io.VLongWritable;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.ipc.RPC;
import org.apache.hadoop.ipc.RemoteException;
import org.apache.hadoop.net.NetUtils;
import org.apache.hadoop.thirdparty.protobuf.ByteString;
import org.apache.hadoop.thirdparty.protobuf.BytesValue;

/** {@code TypesClient ADDR} sends every form through {@link Types}, and prints how many round-tripped. */
public final class TypesClient {
    private static final String NON_ASCII_TEXT = "\0\u00e9\u20ac\ud83d\ude00";

    private final Types types;
    private final Set<Method> echoed = new HashSet<>();

    private TypesClient(InetSocketAddress address) throws IOException {
        types = RPC.getProxy(Types.class, Types.versionID, address, new Configuration());
    }

    public static void main(String[] args) throws Exception {
        TypesClient client = new TypesClient(NetUtils.createSocketAddr(args[0]));
        client.checkPrimitives();
        client.checkArrays();
        client.checkInstances();
        client.checkOtherMethods();
        long declared = Arrays.stream(Types.class.getMethods())
                .filter(method -> method.getName().equals("echo") && method.getParameterCount() == 1)
                .count();
        System.out.println(client.echoed.size() + " of " + declared + " types made the round trip");
        System.exit(0);
    }

    private void checkPrimitives() throws Exception {
        echo(boolean.class, true, false);
        echo(byte.class, Byte.MIN_VALUE, Byte.MAX_VALUE);
        echo(char.class, '\u20ac', '\ud83d');
        echo(short.class, Short.MIN_VALUE, Short.MAX_VALUE);
        echo(int.class, Integer.MIN_VALUE, Integer.MAX_VALUE);
        echo(long.class, Long.MIN_VALUE, Long.MAX_VALUE);
        echo(float.class, 1.5f, -0f, Float.NaN);
        echo(double.class, Double.MIN_VALUE, Double.NEGATIVE_INFINITY);
        echo(String.class, "", NON_ASCII_TEXT, "\u20ac".repeat(21845), null);
        echo(Color.class, Color.RED, Color.DARK_BLUE);
    }

    private void checkArrays() throws Exception {
        byte[] large = new byte[3 << 20];
        new java.util.Random(1).nextBytes(large);
        echo(boolean[].class, new boolean[] {true, false});
        echo(byte[].class, new byte[0], large);
        echo(char[].class, NON_ASCII_TEXT.toCharArray());
        echo(short[].class, new short[] {1, -2});
        echo(int[].class, new int[] {1, -2}, new int[0], null);
        echo(long[].class, new long[] {1, -2});
        echo(float[].class, new float[] {1.5f});
        echo(double[].class, new double[] {1.5});
        echo(String[].class, new String[] {"a", null}, new String[0]);
        echo(int[][].class, new int[][] {{1}, {}, {2, 3}}, new int[0][]);
        echo(Text[].class, new Text[] {new Text("a"), new Text("")}, new Text[0]);
        echo(Color[].class, Color.values(), new Color[0]);
        echo(BytesValue[].class, new BytesValue[] {createMessage("a"), createMessage(""), createMessage("b")}, new BytesValue[0]);
    }

    @SuppressWarnings("deprecation") // UTF8
    private void checkInstances() throws Exception {
        echo(Writable.class, new Text("a"), new IntWritable(7), Types.Entry.sample(), null);
        echo(Text.class, new Text(NON_ASCII_TEXT), new Text("x".repeat(100_000)));
        echo(org.apache.hadoop.io.UTF8.class, new org.apache.hadoop.io.UTF8(NON_ASCII_TEXT));
        echo(BytesWritable.class, new BytesWritable(new byte[] {1, 2}));
        echo(NullWritable.class, NullWritable.get());
        echo(BooleanWritable.class, new BooleanWritable(true));
        echo(ByteWritable.class, new ByteWritable((byte) -2));
        echo(ShortWritable.class, new ShortWritable((short) -2));
        echo(IntWritable.class, new IntWritable(-2));
        echo(LongWritable.class, new LongWritable(-2));
        echo(FloatWritable.class, new FloatWritable(1.5f));
        echo(DoubleWritable.class, new DoubleWritable(1.5));
        echo(VIntWritable.class, new VIntWritable(Integer.MIN_VALUE), new VIntWritable(Integer.MAX_VALUE));
        for (int shift = 0; shift < Long.SIZE; shift++) {
            echo(VLongWritable.class, new VLongWritable(1L << shift), new VLongWritable(~(1L << shift)));
        }
        echo(BytesValue.class, createMessage("hi"));
        echo(Types.Entry.class, Types.Entry.sample());
    }

    private void checkOtherMethods() throws IOException {
        types.nothing();
        expect("abab", types.echo("ab", 2));
        expect(Types.Entry.sample(), types.sample());
        try {
            types.fail();
            throw new AssertionError("fail() returned");
        } catch (RemoteException exception) {
            expect(FileNotFoundException.class, exception.unwrapRemoteException().getClass());
        }
    }

    private void echo(Class<?> type, Object... values) throws ReflectiveOperationException {
        Method method = Types.class.getMethod("echo", type);
        for (Object value : values) {
            expect(value, method.invoke(types, new Object[] {value}));
            echoed.add(method);
        }
    }

    private static BytesValue createMessage(String text) {
        return BytesValue.of(ByteString.copyFromUtf8(text));
    }

    private static void expect(Object expected, Object actual) {
        if (!Objects.deepEquals(expected, actual)) {
            throw new AssertionError("expected, actual: " + Arrays.deepToString(new Object[] {expected, actual}));
        }
    }
}
