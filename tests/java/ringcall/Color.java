package ringcall;

/** The enum of {@link Types}. */
public enum Color {
    RED,
    GREEN,
    DARK_BLUE
}
