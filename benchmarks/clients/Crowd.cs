using System;
using System.Threading;
using Squadsense;

static class Crowd
{
    static void Main()
    {
        Func<string, string> setting = Environment.GetEnvironmentVariable;
        using (var client = new Client(new ClientOptions { Url = setting("SQUADSENSE_URL") }))
        {
            client.Follow("mono");
            for (var step = 0; step < 10 * int.Parse(setting("SECONDS")); step++, Thread.Sleep(100))
                for (var squad = 0; squad < int.Parse(setting("PLAYERS")) / 8; squad++)
                {
                    var tick = new Tick { MatchId = "mono", SquadId = "s" + squad, Ts = step / 10.0 };
                    for (var n = 0; n < 8; n++)
                        tick.Units.Add(new Unit { Id = squad + "-" + n, X = 50.1 * squad, Z = 0.31 * step - 4 * n, Yaw = 0 });
                    client.Send(tick);
                }
        }
    }
}
