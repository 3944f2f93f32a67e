// What a game sends to squadsense and hears back. docs/input.md and docs/events.md explain each field.
using System;
using System.Collections.Generic;
using System.Runtime.Serialization;

namespace Squadsense
{
    [DataContract]
    public abstract class GameEvent
    {
        [DataMember(Name = "type")] internal string Type;
        [DataMember(Name = "match_id")] public string MatchId;
        [DataMember(Name = "round", EmitDefaultValue = false)] public string Round;
    }

    /// <summary>Where a squad's living units stand. Without a SquadId they are a whole team's.</summary>
    [DataContract]
    public sealed class Tick : GameEvent
    {
        public Tick() { Type = "tick"; }
        [DataMember(Name = "team", EmitDefaultValue = false)] public string Team;
        [DataMember(Name = "squad_id", EmitDefaultValue = false)] public string SquadId;
        [DataMember(Name = "ts")] public double Ts;
        [DataMember(Name = "order", EmitDefaultValue = false)] public string Order;
        [DataMember(Name = "units")] public List<Unit> Units = new List<Unit>();
    }

    /// <summary>In the engine's own axes and units, which ClientOptions.Profile names.</summary>
    [DataContract]
    public class Position
    {
        [DataMember(Name = "x")] public double X;
        [DataMember(Name = "y")] public double Y;
        [DataMember(Name = "z")] public double Z;
    }

    [DataContract]
    public sealed class Unit : Position
    {
        [DataMember(Name = "id")] public string Id;
        [DataMember(Name = "yaw", EmitDefaultValue = false)] public double? Yaw;
        [DataMember(Name = "vehicle", EmitDefaultValue = false)] public string Vehicle;
        [DataMember(Name = "name", EmitDefaultValue = false)] public string Name;
    }

    [DataContract]
    public sealed class Result : GameEvent
    {
        public Result() { Type = "result"; }
        [DataMember(Name = "player_id")] public string PlayerId;
        [DataMember(Name = "ts")] public double Ts;
        [DataMember(Name = "score")] public double Score;
        [DataMember(Name = "rank", EmitDefaultValue = false)] public double? Rank;
        [DataMember(Name = "roles", EmitDefaultValue = false)] public string[] Roles;
        [DataMember(Name = "mode", EmitDefaultValue = false)] public string Mode;
        [DataMember(Name = "map", EmitDefaultValue = false)] public string Map;
        [DataMember(Name = "duration_s", EmitDefaultValue = false)] public double? DurationS;
    }

    /// <summary>Kind is "shot", "hit" or "kill". EventId makes it count once, however often it is retried.</summary>
    [DataContract]
    public sealed class Combat : GameEvent
    {
        public Combat() { Type = "combat"; }
        [DataMember(Name = "kind")] public string Kind;
        [DataMember(Name = "ts")] public double Ts;
        [DataMember(Name = "attacker", EmitDefaultValue = false)] public string Attacker;
        [DataMember(Name = "victim", EmitDefaultValue = false)] public string Victim;
        [DataMember(Name = "impact", EmitDefaultValue = false)] public Position Impact;
        [DataMember(Name = "weapon", EmitDefaultValue = false)] public string Weapon;
        [DataMember(Name = "event_id")] public string EventId = Guid.NewGuid().ToString("N");
    }

    /// <summary>Ends the round if it names one, and otherwise the match.</summary>
    [DataContract]
    public sealed class End : GameEvent
    {
        public End() { Type = "end"; }
        [DataMember(Name = "winner", EmitDefaultValue = false)] public string Winner;
    }

    /// <summary>What formation events and the live view both say of a squad, in the coordinates of ClientOptions.AnswersIn.</summary>
    [DataContract]
    public abstract class SquadState
    {
        [DataMember(Name = "team")] public string Team { get; set; }
        [DataMember(Name = "squad_id")] public string SquadId { get; set; }
        [DataMember(Name = "round")] public string Round { get; set; }
        [DataMember(Name = "ts")] public double Ts { get; set; }
        [DataMember(Name = "label")] public string Label { get; set; }
        [DataMember(Name = "confidence")] public double Confidence { get; set; }
        [DataMember(Name = "members")] public string[] Members { get; set; }
        [DataMember(Name = "detached")] public string[] Detached { get; set; }
        [DataMember(Name = "heading")] public Point Heading { get; set; }
        [DataMember(Name = "moving")] public bool Moving { get; set; }
        [DataMember(Name = "fit")] public double? Fit { get; set; }
        [DataMember(Name = "slots")] public Slot[] Slots { get; set; }
    }

    [DataContract]
    public sealed class LiveSquad : SquadState
    {
        [DataMember(Name = "since")] public double Since { get; set; }
        [DataMember(Name = "units")] public Unit[] Units { get; set; }
    }

    /// <summary>An event of a match. Type says which of its fields are filled in.</summary>
    [DataContract]
    public sealed class Heard : SquadState
    {
        [DataMember(Name = "type")] public string Type { get; set; }
        [DataMember(Name = "id")] public string Id { get; set; }
        [DataMember(Name = "match_id")] public string MatchId { get; set; }
        [DataMember(Name = "previous")] public string Previous { get; set; }
        [DataMember(Name = "phase")] public string Phase { get; set; }
        [DataMember(Name = "against")] public Target Against { get; set; }
        [DataMember(Name = "evidence")] public Dictionary<string, double> Evidence { get; set; }
        [DataMember(Name = "gone")] public string Gone { get; set; }
        [DataMember(Name = "at")] public Point At { get; set; }
        [DataMember(Name = "probability")] public double? Probability { get; set; }
        [DataMember(Name = "sides")] public Side[] Sides { get; set; }
        [DataMember(Name = "first_blood")] public int? FirstBlood { get; set; }
        [DataMember(Name = "winner")] public int? Winner { get; set; }
        [DataMember(Name = "player_id")] public string PlayerId { get; set; }
        [DataMember(Name = "style_name")] public string StyleName { get; set; }
        [DataMember(Name = "rule")] public string Rule { get; set; }
        [DataMember(Name = "state")] public string State { get; set; }
        [DataMember(Name = "subject")] public Dictionary<string, string> Subject { get; set; }
        [DataMember(Name = "message")] public string Message { get; set; }
    }

    [DataContract]
    public class Target
    {
        [DataMember(Name = "team")] public string Team { get; set; }
        [DataMember(Name = "squad_id")] public string SquadId { get; set; }
    }

    [DataContract]
    public sealed class Side : Target
    {
        [DataMember(Name = "members")] public string[] Members { get; set; }
        [DataMember(Name = "lost")] public int Lost { get; set; }
    }

    /// <summary>Only the two ground axes are filled in.</summary>
    [DataContract]
    public class Point
    {
        [DataMember(Name = "x")] public double X { get; set; }
        [DataMember(Name = "y")] public double Y { get; set; }
        [DataMember(Name = "z")] public double Z { get; set; }
    }

    [DataContract]
    public sealed class Slot : Point
    {
        [DataMember(Name = "id")] public string Id { get; set; }
        [DataMember(Name = "off_m")] public double OffM { get; set; }
        [DataMember(Name = "out")] public bool Out { get; set; }
    }
}
