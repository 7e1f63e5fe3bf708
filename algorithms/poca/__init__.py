"""MA-POCA: PPO for a team, with one actor for all agents and a critic that attends to them all.

Cohen et al., "On the Use and Misuse of Absorbing States in Multi-agent Reinforcement
Learning", 2022.
"""
