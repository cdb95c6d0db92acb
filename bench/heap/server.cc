// A threaded server and its clients, in one process. Each request is parsed into a map, looked up
// in a shared cache and answered with a string that is built piece by piece.
#include <sys/socket.h>
#include <unistd.h>

#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

using Fields = std::map<std::string, std::string>;

enum { WORKERS = 2, PIPELINED = 32, CACHED = 20000 };

static std::mutex cache_lock;
static std::unordered_map<std::string, std::shared_ptr<Fields>> cache;

static std::shared_ptr<Fields> parse(const std::string &request)
{
    auto fields = std::make_shared<Fields>();
    std::istringstream text(request);
    for (std::string field; std::getline(text, field, '&');)
        (*fields)[field.substr(0, field.find('='))] = field.substr(field.find('=') + 1);
    return fields;
}

static std::string handle(const std::string &request)
{
    std::shared_ptr<Fields> fields = parse(request);
    {
        std::lock_guard<std::mutex> held(cache_lock);
        std::shared_ptr<Fields> &slot = cache[fields->at("session-identifier")];
        fields = slot ? std::exchange(slot, fields) : slot = fields;
    }
    std::vector<std::string> parts;
    for (const auto &[key, value] : *fields)
        parts.push_back('"' + key + "\": \"" + value + '"');
    std::string answer;
    for (const std::string &part : parts)
        answer += part + ", ";
    return answer;
}

static void serve(int socket)
{
    std::vector<char> buffer(1 << 16);
    for (ssize_t size; (size = read(socket, buffer.data(), buffer.size())) > 0;) {
        std::istringstream requests(std::string(buffer.data(), size));
        std::string answers;
        for (std::string request; std::getline(requests, request);)
            answers += handle(request) + '\n';
        (void)!write(socket, answers.data(), answers.size());
    }
}

static void ask(int socket, long count)
{
    std::vector<char> answers(1 << 16);
    for (long sent = 0; sent < count;) {
        std::string requests;
        for (int i = 0; i < PIPELINED; i++, sent++)
            requests += "session-identifier=a-long-session-name-" +
                        std::to_string(sent * 7919 % CACHED) +
                        "&user-agent-string=a client with a long name&accept-language=en-GB"
                        "&requested-resource=/catalogue/items/" +
                        std::to_string(sent) + '\n';
        if (write(socket, requests.data(), requests.size()) < 0 ||
            read(socket, answers.data(), answers.size()) <= 0)
            abort();
    }
    close(socket);
}

int main(int, char **argv)
{
    std::vector<std::thread> threads;
    for (int i = 0; i < WORKERS; i++) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
            return 1;
        threads.emplace_back(serve, ends[0]);
        threads.emplace_back(ask, ends[1], std::stol(argv[1]) / WORKERS);
    }
    for (std::thread &thread : threads)
        thread.join();
}
