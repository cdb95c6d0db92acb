import java.util.Scanner;

/**
 * Usage: java Laps JOB [ARGUMENT]. For each number of seconds that it reads, repeats one of Work's
 * jobs for that long, and prints the microseconds that a round took.
 */
public class Laps {
    public static void main(String[] arguments) throws Exception {
        Work.Job job = Work.choose(arguments[0], arguments.length > 1 ? arguments[1] : null);
        for (Scanner input = new Scanner(System.in); input.hasNextDouble();) {
            long start = System.nanoTime(), end = start + (long) (1e9 * input.nextDouble()), rounds = 0;
            for (; System.nanoTime() < end; rounds++) job.run();
            System.out.println((System.nanoTime() - start) / 1e3 / rounds);
        }
        System.exit(0);
    }
}
