/**
 * Usage: java Gaps gaps SECONDS DEPTH. As the native workload does: watches the clock under that
 * many compiled calls, and prints its CPU time and how much of that it could use.
 */
public class Gaps {
    static long lost;

    static long watchClock(long nanoseconds) {
        long start = System.nanoTime(), last = start;
        for (long now; (now = System.nanoTime()) - start < nanoseconds; last = now)
            if (now - last > 1000 && now - last < 500_000) lost += now - last;
        return last;
    }

    static long descend(int depth, long nanoseconds) {
        return depth > 0 ? descend(depth - 1, nanoseconds) + 1 : watchClock(nanoseconds);
    }

    public static void main(String[] arguments) throws Exception {
        double seconds = Double.parseDouble(arguments[1]);
        int depth = Integer.parseInt(arguments[2]);
        for (int i = 0; i < 20000; i++) descend(1, 100);
        lost = 0;
        descend(depth, (long) (seconds * 1e9));
        double cpu = 0;
        for (java.io.File thread : new java.io.File("/proc/self/task").listFiles()) {
            String times = new String(java.nio.file.Files.readAllBytes(thread.toPath().resolve("schedstat")));
            cpu += Long.parseLong(times.substring(0, times.indexOf(' '))) / 1e9;
        }
        System.out.print(cpu);
        System.out.print(' ');
        System.out.println(cpu * (1 - lost / 1e9 / seconds));
    }
}
