import java.util.Scanner;

/**
 * For each number of seconds that it reads, watches the clock for that long under 30 compiled
 * calls, and prints how many seconds it was interrupted for.
 */
public class Gaps {
    static long watchClock(long nanoseconds) {
        long start = System.nanoTime(), last = start, lost = 0;
        for (long now; (now = System.nanoTime()) - start < nanoseconds; last = now)
            if (now - last >= 1000 && now - last < 200_000) lost += now - last;
        return lost;
    }

    static long descend(int depth, long nanoseconds) {
        return depth > 1 ? descend(depth - 1, nanoseconds) + 1 : watchClock(nanoseconds);
    }

    public static void main(String[] arguments) {
        for (int i = 0; i < 20000; i++) descend(2, 100);
        for (Scanner input = new Scanner(System.in); input.hasNextDouble();)
            System.out.printf("%.6f%n", descend(30, (long) (1e9 * input.nextDouble())) / 1e9);
    }
}
