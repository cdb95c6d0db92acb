# Builds, indexes and drops nested records.
use strict;

sub record { return {id => $_[0], name => "item $_[0]", tags => [map { "tag$_" } 1 .. $_[0] % 5]} }

for my $round (1 .. $ARGV[0]) {
    my %by_name = map { $_->{name} => $_ } map { record($_) } 1 .. 50000;
    my $text = join ',', map { "$_=@{$by_name{$_}{tags}}" } sort keys %by_name;
    my @fields = map { [split /=/] } split /,/, $text;
}
