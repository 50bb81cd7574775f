package ringcall;

import java.lang.reflect.Method;
import org.apache.hadoop.hdfs.server.namenode.ha.ReadOnly;
import org.apache.hadoop.io.retry.AtMostOnce;
import org.apache.hadoop.io.retry.Idempotent;

/**
 * {@code MethodAnnotations INTERFACE} prints each method's name and the variant of ringcall's
 * {@code MethodClass} that its annotations mean.
 */
public final class MethodAnnotations {
    public static void main(String[] args) throws Exception {
        for (Method method : Class.forName(args[0]).getMethods()) {
            System.out.println(method.getName() + " " + classifyMethod(method));
        }
    }

    private static String classifyMethod(Method method) {
        if (method.isAnnotationPresent(AtMostOnce.class)) {
            return "AtMostOnce";
        }
        if (!method.isAnnotationPresent(Idempotent.class)) {
            return "Unannotated";
        }
        ReadOnly readOnly = method.getAnnotation(ReadOnly.class);
        if (readOnly == null) {
            return "IdempotentWrite";
        }
        if (readOnly.activeOnly()) {
            return "ActiveRead";
        }
        return readOnly.isCoordinated() ? "CoordinatedRead" : "UncoordinatedRead";
    }
}
