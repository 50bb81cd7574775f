package ringcall;

import java.util.concurrent.TimeUnit;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.token.delegation.AbstractDelegationTokenIdentifier;
import org.apache.hadoop.security.token.delegation.AbstractDelegationTokenSecretManager;
import org.apache.hadoop.security.token.delegation.AbstractDelegationTokenSelector;

/** Delegation tokens for {@link Bench}, built on Hadoop's base classes. */
public final class Tokens {
    static final Text KIND = new Text("RINGCALL_DELEGATION_TOKEN");

    private Tokens() {}

    /** Lets a client find its token. */
    public static final class Selector extends AbstractDelegationTokenSelector<Identifier> {
        public Selector() {
            super(KIND);
        }
    }

    static final class Identifier extends AbstractDelegationTokenIdentifier {
        Identifier(String owner) {
            super(new Text(owner), null, null);
        }

        @Override
        public Text getKind() {
            return KIND;
        }
    }

    static final class Manager extends AbstractDelegationTokenSecretManager<Identifier> {
        private static final long DAY = TimeUnit.DAYS.toMillis(1);

        Manager() {
            super(DAY, DAY, DAY, DAY);
        }

        @Override
        public Identifier createIdentifier() {
            return new Identifier("");
        }
    }
}
