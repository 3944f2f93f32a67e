// Put this on the server's squad object, with the two .cs files of ../csharp beside it, and fill in `units`.
// It reports the living ones ten times a second, and keeps the squad's formation and slots.
// It exists only in a Dedicated Server build, and takes its key from SQUADSENSE_KEY, so that players get neither.
#if UNITY_SERVER
using System;
using System.Collections.Generic;
using System.Threading.Tasks;
using Squadsense;
using UnityEngine;

public class SquadsenseSquad : MonoBehaviour
{
    public string gateway = "http://127.0.0.1:8080";
    public string matchId = "m1";
    public string team = "blue";
    public string squadId = "alpha";
    [Tooltip("The formation that the squad has been told to take, if any.")]
    public string order = "";
    [Tooltip("Untick this if the units' transforms do not turn to face where they look.")]
    public bool sendYaw = true;
    [Tooltip("A unit that is destroyed or inactive counts as dead.")]
    public Transform[] units = new Transform[0];

    public string Formation { get; private set; } = "none";

    /// <summary>The squad's formation events and alerts, on the main thread.</summary>
    public event Action<Heard> Announced;

    /// <summary>Ids that the game has given, such as its players'. Any other unit gets one of its own, since clones share a name.</summary>
    public readonly Dictionary<Transform, string> Ids = new Dictionary<Transform, string>();

    const double IntervalS = 0.1;
    static readonly List<Match> matches = new List<Match>();
    static int unitsNamed;

    Match match;
    double reportedAt = double.NegativeInfinity;

    /// <summary>From a unit to its slot, as of the last live view. Zero without slots. A squad with an order always has them.</summary>
    public Vector3 ToSlot(Transform unit)
    {
        var live = Array.Find(match?.Live ?? new LiveSquad[0], squad => Is(squad.Team, squad.SquadId));
        string id;
        var n = live != null && Ids.TryGetValue(unit, out id) ? Array.IndexOf(live.Members, id) : -1;
        if (match != null) match.SlotsWanted = true;
        if (n < 0 || live.Slots.Length == 0) return Vector3.zero;
        return new Vector3((float)(live.Slots[n].X - live.Units[n].X), 0, (float)(live.Slots[n].Z - live.Units[n].Z));
    }

    void Update()
    {
        if (match == null) Join(); // not in OnEnable, which runs before a spawner can set the ids
        if (Time.timeAsDouble - reportedAt >= IntervalS) Report();
        if (match.Squads[0] == this) match.Listen();
    }

    void OnDisable()
    {
        if (match != null && match.Squads.Remove(this) && match.Squads.Count == 0)
        {
            var client = match.Client;
            client.FlushAsync(TimeSpan.FromSeconds(2)).ContinueWith(_ => client.Dispose());
            matches.Remove(match);
        }
        match = null;
    }

    void Join()
    {
        match = matches.Find(other => other.Id == matchId && other.Gateway == gateway);
        if (match == null)
        {
            var key = Environment.GetEnvironmentVariable("SQUADSENSE_KEY");
            var client = new Client(new ClientOptions { Url = gateway, Key = key });
            matches.Add(match = new Match { Id = matchId, Gateway = gateway, Client = client });
            client.Follow(matchId);
        }
        match.Squads.Add(this);
    }

    void Report()
    {
        reportedAt = Time.timeAsDouble;
        var tick = new Tick { MatchId = match.Id, Team = team, SquadId = squadId, Ts = reportedAt };
        if (order != "") tick.Order = order;
        foreach (var unit in units)
        {
            if (unit == null || !unit.gameObject.activeInHierarchy) continue;
            if (!Ids.ContainsKey(unit)) Ids[unit] = unit.name + "#" + ++unitsNamed;
            var at = unit.position;
            tick.Units.Add(new Unit { Id = Ids[unit], X = at.x, Y = at.y, Z = at.z, Yaw = sendYaw ? unit.eulerAngles.y : (double?)null });
        }
        match.Client.Send(tick);
    }

    void Hear(Heard heard)
    {
        string itsTeam = heard.Team, itsSquad = heard.SquadId;
        heard.Subject?.TryGetValue("team", out itsTeam);
        heard.Subject?.TryGetValue("squad_id", out itsSquad);
        if (!Is(itsTeam, itsSquad)) return;
        if (heard.Type == "formation") Formation = heard.Label;
        Announced?.Invoke(heard);
    }

    bool Is(string itsTeam, string itsSquad) => (itsTeam ?? "") == team && itsSquad == squadId;

    /// <summary>A match's squads share one client, so their ticks travel together.</summary>
    sealed class Match
    {
        public string Id, Gateway;
        public Client Client;
        public readonly List<SquadsenseSquad> Squads = new List<SquadsenseSquad>();
        public LiveSquad[] Live;
        public bool SlotsWanted;
        Task<LiveSquad[]> asking;
        double askedAt = double.NegativeInfinity;

        public void Listen()
        {
            Heard heard;
            while (Client.TryReceive(out heard))
                foreach (var squad in Squads.ToArray()) squad.Hear(heard);
            string problem;
            while (Client.TryTakeProblem(out problem)) Debug.LogWarning("squadsense: " + problem);

            if (asking != null && !asking.IsCompleted) return;
            if (asking != null) Live = asking.Exception == null && !asking.IsCanceled ? asking.Result : null;
            asking = null;
            if (!SlotsWanted || Time.timeAsDouble - askedAt < 2 * IntervalS) return;
            asking = Client.SquadsAsync(Id);
            askedAt = Time.timeAsDouble;
            SlotsWanted = false;
        }
    }
}
#endif
