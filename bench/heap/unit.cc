// What cc1plus compiles: containers and algorithms, instantiated ten times.
#include <bits/stdc++.h>
template <int N> struct Key {
    std::string name;
    int rank;
    bool operator<(const Key &o) const
    {
        return rank < o.rank;
    }
};
template <int N> size_t work(std::vector<Key<N>> keys)
{
    std::stable_sort(keys.begin(), keys.end());
    std::map<Key<N>, std::deque<std::string>> groups;
    for (auto &key : keys)
        groups[key].push_back(key.name);
    if constexpr (N > 0)
        return groups.size() + work<N - 1>({{keys[0].name, N}});
    return groups.size();
}
size_t all(std::vector<Key<9>> keys)
{
    return work(keys);
}
